#pragma once

#include "text/tokenizer/marked_text.h"

namespace plimsoll::tokenizing {

// NFD, NFC (composed), NFKD (compatibility) or NFKC (both).
struct UnicodeForm {
  bool composed;
  bool compatibility;
};

void append_in_form(UnicodeForm form, MarkedView input, MarkedText& output);

}  // namespace plimsoll::tokenizing
