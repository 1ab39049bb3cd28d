#include "server/kserve/json_tensor.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "base/error.h"
#include "device/picture_math.h"

namespace plimsoll::kserve {
namespace {

constexpr size_t kMostInputs = 1024;
constexpr int kInputDepth = 3;  // the request, its list of inputs, an input

struct Half {
  uint16_t bits;
};
struct Truth {
  uint8_t byte;
};

template <typename Visit>
auto with_element(ElementType type, Visit visit) {
  switch (type) {
    case ElementType::kBool:
      return visit(Truth());
    case ElementType::kUint8:
      return visit(uint8_t());
    case ElementType::kUint16:
      return visit(uint16_t());
    case ElementType::kUint32:
      return visit(uint32_t());
    case ElementType::kUint64:
      return visit(uint64_t());
    case ElementType::kInt8:
      return visit(int8_t());
    case ElementType::kInt16:
      return visit(int16_t());
    case ElementType::kInt32:
      return visit(int32_t());
    case ElementType::kInt64:
      return visit(int64_t());
    case ElementType::kFloat16:
      return visit(Half());
    case ElementType::kFloat32:
      return visit(float());
    case ElementType::kFloat64:
      break;
  }
  return visit(double());
}

bool is_blank(char letter) {
  return letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t';
}

template <typename Number>
bool read_element(std::string_view word, Number& value) {
  const auto [end, problem] = std::from_chars(word.data(), word.data() + word.size(), value);
  return problem == std::errc() && end == word.data() + word.size();
}

// Through a double, so that what is too small becomes 0.
bool read_element(std::string_view word, float& value) {
  double wide = 0;
  if (!read_element(word, wide)) return false;
  value = static_cast<float>(wide);
  return std::isinf(value) == std::isinf(wide);
}

bool read_element(std::string_view word, Half& value) {
  float wide = 0;
  if (!read_element(word, wide)) return false;
  value.bits = to_half_bits(wide);
  return std::isinf(from_half_bits(value.bits)) == std::isinf(wide);
}

bool read_element(std::string_view word, Truth& value) {
  value.byte = word == "true" ? 1 : 0;
  return word == "true" || word == "false";
}

// With the comma.
template <typename Element>
constexpr int most_letters() {
  if constexpr (std::is_integral_v<Element>) return std::numeric_limits<Element>::digits10 + 3;
  if constexpr (std::is_same_v<Element, Truth>) return std::ssize("false");
  return std::is_same_v<Element, double> ? std::ssize("-2.2250738585072014e-308")
                                         : std::ssize("-1.17549435e-38");
}

char* write_word(std::string_view word, char* out) {
  return std::ranges::copy(word, out).out;
}

// JSON lacks words for what is not finite. These are Triton's, which its clients read.
template <typename Number>
char* write_element(Number value, char* out) {
  if constexpr (std::is_floating_point_v<Number>) {
    if (std::isnan(value)) return write_word("NaN", out);
    if (std::isinf(value)) return write_word(value < 0 ? "-Infinity" : "Infinity", out);
  }
  return std::to_chars(out, out + most_letters<Number>(), value).ptr;
}

char* write_element(Half value, char* out) {
  return write_element(from_half_bits(value.bits), out);
}

char* write_element(Truth value, char* out) {
  return write_word(value.byte != 0 ? "true" : "false", out);
}

// Calls `take` with each element's text.
void for_each_element(std::string_view array, std::string_view input_name, auto take) {
  const auto is_in_word = [](char letter) {
    return letter != ',' && letter != ']' && !is_blank(letter);
  };
  char last = ',';  // the last mark, where ']' stands for any finished value
  for (size_t at = 0; at < array.size(); ++at) {
    const char letter = array[at];
    if (is_blank(letter)) continue;
    const bool is_in_place = letter == ','   ? last == ']'
                             : letter == ']' ? last != ','
                                             : last != ']';
    if (!is_in_place) {
      fail_input("the 'data' of input '{:.100}' is not valid JSON at its byte {}", input_name, at);
    }
    if (letter == '[' || !is_in_word(letter)) {
      last = letter;
      continue;
    }
    const size_t start = at;
    while (at + 1 < array.size() && is_in_word(array[at + 1])) ++at;
    take(array.substr(start, at + 1 - start));
    last = ']';
  }
}

// The index of the quote that ends the string which starts at `at`, or the text's size.
size_t end_of_string(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
  return std::min(at, text.size());
}

}  // namespace

std::map<size_t, std::string_view> find_data_arrays(std::string_view request_json) {
  std::map<size_t, std::string_view> arrays;
  std::string_view last_string;
  size_t array_start = 0;  // 0: outside such an array
  bool is_in_inputs = false;
  bool is_after_data_key = false;
  size_t input_index = 0;
  int64_t depth = 0;
  for (size_t at = 0; at < request_json.size(); ++at) {
    const char letter = request_json[at];
    if (is_blank(letter)) continue;
    if (letter == '"') {
      const size_t end = end_of_string(request_json, at);
      last_string = request_json.substr(at + 1, end - at - 1);
      at = end;
    } else if (letter == ':' && depth == 1) {
      is_in_inputs = last_string == "inputs";
      if (is_in_inputs) arrays.clear();  // of a repeated key, the last counts
      input_index = 0;
    } else if (letter == ',' && depth == kInputDepth - 1 && is_in_inputs) {
      if (++input_index == kMostInputs) fail_input("a request may have {} inputs", kMostInputs);
    } else if (letter == '[' || letter == '{') {
      if (letter == '[' && is_after_data_key) array_start = at;
      ++depth;
    } else if ((letter == ']' || letter == '}') && --depth == kInputDepth && array_start > 0) {
      arrays[input_index] = request_json.substr(array_start, at + 1 - array_start);
      array_start = 0;
    }
    is_after_data_key =
        letter == ':' && depth == kInputDepth && is_in_inputs && last_string == "data";
  }
  if (array_start > 0) {
    fail_input("the request body is not valid JSON: it ends inside the 'data' of an input");
  }
  return arrays;
}

void read_json_tensor(std::string_view array, ElementType type, std::string_view input_name,
                      std::span<char> out) {
  const size_t expected_count = out.size() / element_bytes(type);
  size_t count = 0;
  with_element(type, [&](auto element) {
    for_each_element(array, input_name, [&](std::string_view word) {
      if (!read_element(word, element)) {
        fail_input("element {} in the 'data' of input '{:.100}' is {:.40}, which is not {}", count,
                   input_name, word, element_type_name(type));
      }
      if (count < expected_count)
        std::memcpy(&out[count * sizeof element], &element, sizeof element);
      ++count;
    });
  });
  if (count == expected_count) return;
  fail_input("the 'data' of input '{:.100}' has {} elements, but its shape needs {}", input_name,
             count, expected_count);
}

int64_t json_tensor_bytes_bound(const TensorView& tensor) {
  return with_element(tensor.shape.type, [&]<typename Element>(Element) {
    return static_cast<int64_t>(tensor.bytes.size() / sizeof(Element)) * most_letters<Element>() +
           2;
  });
}

char* write_json_tensor(const TensorView& tensor, char* out) {
  *out++ = '[';
  with_element(tensor.shape.type, [&](auto element) {
    for (size_t at = 0; at < tensor.bytes.size(); at += sizeof element) {
      if (at > 0) *out++ = ',';
      std::memcpy(&element, &tensor.bytes[at], sizeof element);
      out = write_element(element, out);
    }
  });
  *out++ = ']';
  return out;
}

}  // namespace plimsoll::kserve
