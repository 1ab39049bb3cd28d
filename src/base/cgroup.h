#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace plimsoll {

// The folders of this process's control group and of its ancestors, for one controller ("memory",
// "cpu"), in version 1 and 2 alike. The tightest limit among them is the one that binds.
// `root` stands for "/".
std::vector<std::filesystem::path> cgroup_folders(std::string_view controller,
                                                  const std::filesystem::path& root = "/");

}  // namespace plimsoll
