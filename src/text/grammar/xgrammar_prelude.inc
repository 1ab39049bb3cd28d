// Included ahead of each of XGrammar's source files, which are compiled unchanged.

#include <cstddef>

// Strings are instantiated here, not in libstdc++, so that their memory is metered too.
#ifdef __GLIBCXX__
#undef _GLIBCXX_EXTERN_TEMPLATE
#define _GLIBCXX_EXTERN_TEMPLATE -1
#endif

#include "xgrammar_hooks.h"
#include "support/logging.h"
// This one checks in a destructor, where nothing may throw.
#include "support/recursion_guard.h"

#undef XGRAMMAR_LOG_FATAL
#undef XGRAMMAR_LOG_WARNING
#undef XGRAMMAR_CHECK
#undef XGRAMMAR_DCHECK

#define XGRAMMAR_LOG_FATAL ::plimsoll::xgrammar_hooks::Failure() & std::ostringstream().flush()
#define XGRAMMAR_LOG_WARNING ::plimsoll::xgrammar_hooks::Warning() & std::ostringstream().flush()
#define XGRAMMAR_CHECK(x) \
  if (!(x)) XGRAMMAR_LOG_FATAL

// The debug checks stand in its accessors, and so in nearly every loop and recursion.
#define XGRAMMAR_DCHECK(x) \
  for (::plimsoll::xgrammar_hooks::checkpoint(); false;) XGRAMMAR_CHECK(x)
