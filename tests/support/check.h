/* The assertions of the C tests. */
#pragma once

#include <ewaldine/ewaldine.h>
#include <stdio.h>
#include <string.h>

static int failures = 0;

static void check(int condition, const char* text, int line) {
    if (condition) return;
    printf("line %d: %s failed; the last error was \"%s\"\n", line, text, ewaldine_last_error());
    ++failures;
}
#define CHECK(condition) check((condition), #condition, __LINE__)
#define CHECK_FAILS(call, status, substring) \
    CHECK((call) == (status) && strstr(ewaldine_last_error(), substring) != nullptr)
