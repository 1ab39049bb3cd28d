#pragma once

#include <filesystem>
#include <string_view>

#include "image/file_buffer.h"

namespace plimsoll::image {

// `text` is what follows "file:".
void read_file_url(std::string_view text, const std::filesystem::path& allowed_folder,
                   FileBuffer& file);

}  // namespace plimsoll::image
