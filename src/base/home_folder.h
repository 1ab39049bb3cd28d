#pragma once

#include <filesystem>
#include <string>

namespace plimsoll {

std::filesystem::path home_folder();

// Expands a leading ~ or $HOME, for a path that has passed through no shell: one in a file of
// flags, a Dockerfile or a unit file.
std::string with_home_expanded(const std::string& path);

}  // namespace plimsoll
