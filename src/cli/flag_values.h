#pragma once

// Readers of flags' values. Each throws an Error that says what it expected.

#include <cstdint>
#include <string>
#include <string_view>

namespace plimsoll {

int parse_count(std::string_view text, int lowest, int highest);
// As vLLM reads them: 1k is 1000, 1K is 1024, 25.6k is 25600, and likewise m and M.
int parse_token_count(std::string_view text, int lowest, int highest);
double parse_number(std::string_view text, double lowest, double highest);
int64_t parse_size(std::string_view text, int64_t lowest_bytes, int64_t highest_bytes);
uint64_t parse_seed(std::string_view text);

// The contents of the file so named, or else the text itself.
std::string parse_chat_template(const std::string& text);

}  // namespace plimsoll
