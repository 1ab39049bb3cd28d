#pragma once

#include <map>
#include <span>

#include "engine/cache_outlook.h"

namespace plimsoll {

// Whether a step may take fewer prompt rows than its limit, for the sake of those that decode.
enum class StepSize { kAlwaysFull, kAdaptive };

// The rows that the next step should have at most. Every prompt row delays the streams that decode
// in the same step, so steps are full only where nobody decodes or many prompts wait.
int adapt_step_rows(const BatchLimits& limits, std::span<Sequence* const> running,
                    const std::map<SequenceId, Sequence*>& waiting, const CacheOutlook& outlook);

}  // namespace plimsoll
