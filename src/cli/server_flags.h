#pragma once

#include "cli/flags/flag_set.h"
#include "cli/options.h"

namespace plimsoll {

// Without `is_listed` they work, but the help leaves them out.
void add_server_flags(FlagSet& flags, ServeOptions& options, bool is_listed);

// Takes VLLM_API_KEY, unless a flag has given keys.
void read_api_key_variable(ServerOptions& options);

}  // namespace plimsoll
