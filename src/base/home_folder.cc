#include "base/home_folder.h"

#include <pwd.h>
#include <unistd.h>

#include "base/environment.h"

namespace plimsoll {

// A container may run under a user id with no home. The working directory then stands in.
std::filesystem::path home_folder() {
  if (const std::optional<std::string> home = environment_variable("HOME")) return *home;
  const passwd* user = ::getpwuid(::getuid());
  return user != nullptr ? user->pw_dir : ".";
}

std::string with_home_expanded(const std::string& path) {
  for (const std::string_view home : {"~/", "$HOME/", "${HOME}/"}) {
    if ((path + "/").starts_with(home))
      return home_folder().string() + path.substr(home.size() - 1);
  }
  return path;
}

}  // namespace plimsoll
