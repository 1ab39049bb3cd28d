#include "base/cgroup.h"

#include <fmt/core.h>

#include <sstream>
#include <string>

#include "base/files.h"

namespace plimsoll {

std::vector<std::filesystem::path> cgroup_folders(std::string_view controller,
                                                  const std::filesystem::path& root) {
  std::vector<std::filesystem::path> folders;
  std::istringstream lines(try_read_file(root / "proc/self/cgroup").value_or(""));
  // A line is "ID:CONTROLLER,CONTROLLER:PATH"; version 2 lists no controllers.
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    const bool listed =
        fmt::format(",{},", controllers).find(fmt::format(",{},", controller)) != std::string::npos;
    if (!controllers.empty() && !listed) continue;
    // In a container the mount's root is the process's own group, and deeper folders are absent.
    std::filesystem::path folder = root / "sys/fs/cgroup" / controllers;
    folders.push_back(folder);
    for (const std::filesystem::path& part : std::filesystem::path(path).relative_path()) {
      folder /= part;
      folders.push_back(folder);
    }
  }
  return folders;
}

}  // namespace plimsoll
