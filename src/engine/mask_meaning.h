#pragma once

namespace plimsoll {

// What a mask means for the token that is sampled under it.
struct MaskMeaning {
  bool holds_for_good = false;  // also for every later token, so none need be waited for
  bool ends_reply = false;      // the format is complete, and the token is no part of the text
  bool is_in_format = false;    // so it belongs in the text, even if it is special
};

}  // namespace plimsoll
