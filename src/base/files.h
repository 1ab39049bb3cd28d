#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace plimsoll {

// Throws an Error that names the file and the system's reason.
std::string read_file(const std::filesystem::path& path);

// Nothing if the file cannot be read.
std::optional<std::string> try_read_file(const std::filesystem::path& path);

}  // namespace plimsoll
