#ifndef EWALDINE_EXPORT_H
#define EWALDINE_EXPORT_H

#define EWALDINE_API __attribute__((visibility("default")))

#endif
