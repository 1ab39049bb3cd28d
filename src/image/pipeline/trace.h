#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace plimsoll::dali {

// The text of tracer.py.
extern const char* const kTracerSource;

// Runs a dali.py in a child, under the interpreter that PLIMSOLL_PYTHON names or else python3, and
// returns its pipeline, serialized. Throws kInvalidInput, with a message that names the file.
std::string trace_python(const std::filesystem::path& file, std::chrono::milliseconds time_limit);

}  // namespace plimsoll::dali
