#pragma once

#include "models/decoder.h"

namespace plimsoll {

// These give a text model its vision tower, if the config has one that is wanted.
void add_qwen25_tower(const Config& config, DecoderSettings& text);
void add_qwen3_tower(const Config& config, DecoderSettings& text);

}  // namespace plimsoll
