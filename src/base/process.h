#pragma once

#include <string>

namespace plimsoll {

// A process's command line on one short line, for naming it in a message. Keys and tokens are
// masked.
std::string describe_command(int pid);

}  // namespace plimsoll
