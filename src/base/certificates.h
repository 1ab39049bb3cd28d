#pragma once

#include <optional>
#include <string>

#include "base/environment.h"

namespace plimsoll {

// libcurl reads the proxy variables by itself, but leaves those that name authorities to us.
inline std::optional<std::string> certificate_file() {
  for (const char* name : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (std::optional<std::string> file = environment_variable(name)) return file;
  }
  return std::nullopt;
}

inline std::optional<std::string> certificate_folder() {
  return environment_variable("SSL_CERT_DIR");
}

}  // namespace plimsoll
