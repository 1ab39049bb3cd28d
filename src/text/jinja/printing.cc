#include "text/jinja/printing.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/unicode.h"

namespace plimsoll::jinja {
namespace {

// fmt picks the same shortest digits as Python, and the same point to switch to an exponent.
std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  std::string text = fmt::format("{}", number);
  if (text.find_first_of(".ei") == std::string::npos) text += ".0";
  return text;
}

template <char Quote>
std::string escape_repr(char32_t code) {
  if (code == Quote || code == '\\') return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  if (is_printable(code)) return {};
  const uint32_t number = code;
  if (number < 0x100) return fmt::format("\\x{:02x}", number);
  return number < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

std::string escape_json(char32_t code) {
  if (code == '"' || code == '\\') return {'\\', static_cast<char>(code)};
  if (code >= ' ') return {};
  const size_t named = std::string_view("\b\f\n\r\t").find(static_cast<char>(code));
  if (named != std::string_view::npos) return {'\\', "bfnrt"[named]};
  return fmt::format("\\u{:04x}", uint32_t{code});
}

std::string escape_json_to_ascii(char32_t code) {
  const uint32_t number = code;
  if (number < 0x7F) return escape_json(code);
  if (number < 0x10000) return fmt::format("\\u{:04x}", number);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((number - 0x10000) >> 10),
                     0xDC00 + (number & 0x3FF));
}

void print_quoted(const Text& text, Text& out) {
  const bool doubled = text.view().find('\'') != std::string_view::npos &&
                       text.view().find('"') == std::string_view::npos;
  out.append(doubled ? "\"" : "'");
  append_escaped(text, doubled ? escape_repr<'"'> : escape_repr<'\''>, out);
  out.append(doubled ? "\"" : "'");
}

void print_items(const Value& value, Text& out) {
  const bool is_tuple = value.is(Kind::kTuple);
  out.append(is_tuple ? "(" : "[");
  for (const Value& item : value.items()) {
    if (&item != value.items().data()) out.append(", ");
    print_repr(item, out);
  }
  if (is_tuple && value.items().size() == 1) out.append(",");
  out.append(is_tuple ? ")" : "]");
}

void print_entries(const Dict& entries, Text& out) {
  out.append("{");
  for (const Entry& entry : entries) {
    if (&entry != entries.data()) out.append(", ");
    print_repr(entry.key, out);
    out.append(": ");
    print_repr(entry.value, out);
  }
  out.append("}");
}

void start_json_line(const JsonStyle& style, size_t depth, Text& out) {
  if (!style.indent.is_given()) return;
  out.append("\n");
  out.append_copies(style.indent.text(), depth);
}

void print_json_array(const List& items, const JsonStyle& style, Text& out, size_t depth) {
  out.append("[");
  for (const Value& item : items) {
    if (&item != items.data()) out.append(style.item_separator.text());
    start_json_line(style, depth + 1, out);
    print_json(item, style, out, depth + 1);
  }
  if (!items.empty()) start_json_line(style, depth, out);
  out.append("]");
}

void print_json_object(const Dict& entries, const JsonStyle& style, Text& out, size_t depth) {
  Vector<size_t> order(entries.size(), 0, out.budget());
  for (size_t index = 0; index < order.size(); ++index) order[index] = index;
  if (style.sort_keys) {
    // A heap sort stays in bounds even if the keys (NaN) have no order.
    std::partial_sort(order.begin(), order.end(), order.end(), [&](size_t left, size_t right) {
      return less(out.budget(), entries[left].key, entries[right].key);
    });
  }
  out.append("{");
  for (const size_t index : order) {
    const auto& [key, value] = entries[index];
    if (key.kind() > Kind::kString) key.fail_expected("a string or a number as a JSON key");
    if (index != order.front()) out.append(style.item_separator.text());
    start_json_line(style, depth + 1, out);
    const std::string_view quote = key.is(Kind::kString) ? "" : "\"";
    out.append(quote);
    print_json(key, style, out);
    out.append(quote);
    out.append(style.key_separator.text());
    print_json(value, style, out, depth + 1);
  }
  if (!entries.empty()) start_json_line(style, depth, out);
  out.append("}");
}

}  // namespace

void append_escaped(const Text& text, std::string (*escape)(char32_t code), Text& out) {
  const std::string_view bytes = text.view();
  out.budget().step(bytes.size() / 4);
  size_t copied = 0;
  for (size_t at = 0; at < bytes.size(); at = next_boundary(bytes, at)) {
    const std::string replacement = escape(code_point_at(bytes, at));
    if (replacement.empty()) continue;
    out.append(text, copied, at);
    out.append(replacement, text.origin_at(at));
    copied = next_boundary(bytes, at);
  }
  out.append(text, copied, bytes.size());
}

void print(const Value& value, Text& out) {
  if (value.is(Kind::kString)) {
    out.append(value.text());
  } else if (value.kind() > Kind::kUndefined) {
    print_repr(value, out);
  }
}

void print_repr(const Value& value, Text& out) {
  switch (value.kind()) {
    case Kind::kUndefined:
      return out.append("Undefined");
    case Kind::kNone:
      return out.append("None");
    case Kind::kBool:
      return out.append(value.is_true() ? "True" : "False");
    case Kind::kInt:
      return out.append(std::to_string(value.as_int()));
    case Kind::kFloat:
      return out.append(float_text(value.as_float()));
    case Kind::kString:
      return print_quoted(value.text(), out);
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kGenerator:
      return print_items(value, out);
    case Kind::kDict:
      return print_entries(value.entries(), out);
    case Kind::kNamespace:
      out.append("<Namespace ");
      print_entries(value.entries(), out);
      return out.append(">");
    default:
      return out.append(fmt::format("<{}>", type_name(value.kind())));
  }
}

Value to_string(Budget& budget, const Value& value) {
  if (value.is(Kind::kString)) return value;
  Text text(budget);
  print(value, text);
  return Value(std::move(text));
}

void print_json(const Value& value, const JsonStyle& style, Text& out, size_t depth) {
  switch (value.kind()) {
    case Kind::kNone:
      return out.append("null");
    case Kind::kBool:
      return out.append(value.is_true() ? "true" : "false");
    case Kind::kInt:
    case Kind::kFloat:
      if (std::isfinite(value.as_float())) return print_repr(value, out);
      if (std::isnan(value.as_float())) return out.append("NaN");
      return out.append(value.as_float() > 0 ? "Infinity" : "-Infinity");
    case Kind::kString:
      out.append("\"");
      append_escaped(value.text(), style.ensure_ascii ? escape_json_to_ascii : escape_json, out);
      return out.append("\"");
    case Kind::kList:
    case Kind::kTuple:
      return print_json_array(value.items(), style, out, depth);
    case Kind::kDict:
      return print_json_object(value.entries(), style, out, depth);
    default:
      value.fail_expected("something that JSON can hold");
  }
}

}  // namespace plimsoll::jinja
