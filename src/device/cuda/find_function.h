#pragma once

#include <dlfcn.h>

namespace plimsoll::gpu {

// For libraries that are opened at run time, since a machine may lack them.
template <typename Function>
bool find_function(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(::dlsym(library, name));
  return function != nullptr;
}

}  // namespace plimsoll::gpu
