#pragma once

// Readers of flags' values. Each throws an Error that says what it expected.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace plimsoll {

int parse_count(std::string_view text, int lowest, int highest);
// As vLLM reads them: 1k is 1000, 1K is 1024, 25.6k is 25600, and likewise m and M.
int parse_token_count(std::string_view text, int lowest, int highest);
double parse_number(std::string_view text, double lowest, double highest);
// 0.5 or 50%.
double parse_share(std::string_view text);
// In bytes. A number with no unit counts GiB.
int64_t parse_gibibytes(std::string_view text, int highest);
int64_t parse_size(std::string_view text, int64_t lowest_bytes, int64_t highest_bytes);
// To vLLM, 8g is 8GB and 8G is 8GiB.
std::string with_vllms_unit(const std::string& size);
uint64_t parse_seed(std::string_view text);
// Any text but none.
std::string parse_name(const std::string& text);

// true, yes, on and 1, or their opposites, in any case.
bool is_switch_word(std::string_view text);
bool parse_switch(std::string_view text);

// Its compact text.
std::string parse_json_object(std::string_view text);
// An object's fields that are not null, with each value as it would be typed after a flag.
std::vector<std::pair<std::string, std::string>> parse_json_fields(std::string_view text);
// Each word is a JSON list of strings, or one string as it is.
std::vector<std::string> parse_string_list(const std::vector<std::string>& words);

// The contents of the file so named, or else the text itself.
std::string parse_chat_template(const std::string& text);

}  // namespace plimsoll
