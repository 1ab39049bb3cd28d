#include "base/installation.h"

#include <dlfcn.h>
#include <link.h>

#include <optional>

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRunningProgram = "/proc/self/exe";

// Nothing if this code is in the program itself.
std::optional<fs::path> module_folder() {
  Dl_info ignored_info{};
  link_map* self = nullptr;
  ::dladdr1(reinterpret_cast<void*>(&module_folder), &ignored_info, reinterpret_cast<void**>(&self),
            RTLD_DL_LINKMAP);
  if (self == nullptr || *self->l_name == '\0') return std::nullopt;
  std::error_code ignored;
  return fs::absolute(self->l_name, ignored).parent_path();
}

}  // namespace

fs::path installed_path(const fs::path& name) {
  std::error_code ignored;
  const std::optional<fs::path> folder = module_folder();
  if (!folder) return fs::read_symlink(kRunningProgram, ignored).parent_path().parent_path() / name;
  for (const fs::path& home :
       {*folder, folder->parent_path(), folder->parent_path().parent_path()}) {
    if (fs::exists(home / name, ignored)) return home / name;
  }
  return *folder / name;
}

fs::path program_path() {
  return module_folder() ? installed_path("bin/plimsoll") : kRunningProgram;
}

}  // namespace plimsoll
