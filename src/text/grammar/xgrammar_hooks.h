#pragma once

// What XGrammar's code calls, by way of xgrammar_prelude.inc and cmake/xgrammar.cmake. It has no
// way of its own to be stopped or bounded.

#include <cstddef>
#include <iosfwd>

extern "C" {
// Take the place of operator new and operator delete, and of their array forms.
void* plimsoll_grammar_allocate(std::size_t bytes);
void plimsoll_grammar_free(void* block) noexcept;
void* plimsoll_grammar_allocate_array(std::size_t bytes);
void plimsoll_grammar_free_array(void* block) noexcept;
}

namespace plimsoll::xgrammar_hooks {

inline thread_local int checkpoints_until_check = 0;

// Throws if the thread's work has to stop.
void check_limits();

inline void checkpoint() {
  if (__builtin_expect(--checkpoints_until_check < 0, 0)) check_limits();
}

// `Failure() & stream << ...` acts once the message is complete, and so needs no destructor that
// throws. The stream is a std::ostringstream.
struct Failure {
  [[noreturn]] void operator&(std::ostream& message) const;
};
struct Warning {
  void operator&(std::ostream& message) const;
};

}  // namespace plimsoll::xgrammar_hooks
