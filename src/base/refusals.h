#pragma once

// When the system has no memory or thread to give, the standard library throws exceptions whose
// words tell a user nothing.

#include <exception>

#include "base/error.h"

namespace plimsoll {

bool is_refusal(const std::exception& error);
// what(), or for a refusal its cause and the next step. It takes no memory.
const char* cause_of(const std::exception& error);
// An Error stays as it is. A refusal becomes kUnavailable, and anything else kInternal.
Error as_error(const std::exception& error);

// For a program. A refusal where nothing can be thrown, as in a destructor, then ends it with its
// cause and the status 1, and not with an abort.
void end_cleanly_on_refusals();

}  // namespace plimsoll
