#pragma once

// Slow to compile: headers include base/json_fwd.h instead.

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

namespace plimsoll {

// Copying and printing a Json recurse, so depth is bounded where text comes in.
inline constexpr int kMaxJsonDepth = 64;

// Throws an Error that names `source` (a file, "the request body") and the position.
Json parse_json(std::string_view text, std::string_view source);

Json read_json_file(const std::filesystem::path& path);

// Compact text. Bytes that are not UTF-8 become U+FFFD.
std::string dump_json(const Json& value, int indent = -1);

}  // namespace plimsoll
