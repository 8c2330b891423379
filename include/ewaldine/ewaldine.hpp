// The whole C++ API.
#pragma once

#include "ewaldine/batch.hpp"
#include "ewaldine/cell.hpp"
#include "ewaldine/device.hpp"
#include "ewaldine/distributed.hpp"
#include "ewaldine/error.hpp"
#include "ewaldine/lennard_jones.hpp"
#include "ewaldine/limits.hpp"
#include "ewaldine/parameters.hpp"
#include "ewaldine/plan.hpp"
#include "ewaldine/stages.hpp"
#include "ewaldine/tune.hpp"
#include "ewaldine/view.hpp"
