#pragma once

// The JSON that the command line, the server and Python all give.

#include <string>

#include "base/json_fwd.h"
#include "engine/engine.h"

namespace plimsoll {

std::string plan_json(const Plan& plan);

// The plan, the default sampling settings, and what a client needs to know of the tokenizer.
std::string model_info_json(const Engine& engine);

// Each pool's ledger beside what is measured from outside, and what the engine is doing.
std::string memory_json(const Runtime& runtime, const Engine& engine);
// The same; without an engine, only the pools.
Json memory_report(const Runtime& runtime, const Engine* engine);

}  // namespace plimsoll
