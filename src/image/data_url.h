#pragma once

#include <string_view>

#include "image/file_buffer.h"

namespace plimsoll::image {

// `text` is what follows "data:".
void read_data_url(std::string_view text, FileBuffer& file);

}  // namespace plimsoll::image
