#pragma once

#include <filesystem>

namespace plimsoll {

// One of Plimsoll's own files, such as "lib/libplimsoll_cuda.so": beside the program's bin/, or at
// most two folders above the Python module. It need not exist.
std::filesystem::path installed_path(const std::filesystem::path& name);

// The program `plimsoll`. If that is what runs, it is the very same, even once its file is
// replaced.
std::filesystem::path program_path();

}  // namespace plimsoll
