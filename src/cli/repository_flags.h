#pragma once

#include "cli/flags/flag_set.h"
#include "cli/options.h"

namespace plimsoll {

// The flags of a model repository, spelled as `tritonserver` spells them. Without `is_listed` they
// work, but the help leaves them out.
void add_repository_flags(FlagSet& flags, ServeOptions& options, bool is_listed);

bool has_repository_flag(const Settings& settings);

// Throws an Error that names the flags for which nothing is served.
void check_flags_are_of_use(const Settings& settings, bool has_model, std::string_view command);

// Once all flags are read: fills in what follows from several of them.
void complete_repository_options(ServeOptions& options);

}  // namespace plimsoll
