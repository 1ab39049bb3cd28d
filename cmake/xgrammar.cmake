# XGrammar's C++ core as a part of plimsoll_grammar.
# Its own CMake file forces LTO and Python bindings.

plimsoll_fetch(PLIMSOLL_XGRAMMAR_DIR SOURCE xgrammar==0.2.8
  8305646fd2b319d6c3003f51a1665e54cbbe9cba1fb636bc41d0b46434ccbb80
  cpp include 3rdparty/picojson 3rdparty/dlpack/include LICENSE NOTICE)
set(xgrammar ${PLIMSOLL_XGRAMMAR_DIR})
set(xgrammar_includes ${xgrammar}/include ${xgrammar}/3rdparty/dlpack/include)

file(GLOB_RECURSE xgrammar_sources ${xgrammar}/cpp/*.cc)
list(FILTER xgrammar_sources EXCLUDE REGEX "/cpp/tvm_ffi/")
add_library(xgrammar_objects OBJECT ${xgrammar_sources})
set_target_properties(xgrammar_objects PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(xgrammar_objects PRIVATE
  ${xgrammar_includes} ${xgrammar}/cpp ${xgrammar}/3rdparty/picojson)
target_compile_options(xgrammar_objects PRIVATE
  -w -O1 $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>
  -include ${PROJECT_SOURCE_DIR}/src/text/grammar/xgrammar_prelude.inc)
# These walk the vocabulary. The rest only reads grammars, and -O1 compiles it much sooner.
set_source_files_properties(
  ${xgrammar}/cpp/earley_parser.cc ${xgrammar}/cpp/grammar_compiler.cc
  ${xgrammar}/cpp/grammar_matcher.cc PROPERTIES COMPILE_OPTIONS -O2)

# Its objects are joined into one, in which operator new and operator delete are renamed to the
# hooks that meter them. Its copies of the standard templates become local, so that the linker
# mixes them with no one else's. The rest of the process keeps its allocator.
set(xgrammar_renames
  _Znwm=plimsoll_grammar_allocate _ZdlPv=plimsoll_grammar_free
  _Znam=plimsoll_grammar_allocate_array _ZdaPv=plimsoll_grammar_free_array)
list(TRANSFORM xgrammar_renames PREPEND --redefine-sym=)
target_compile_options(xgrammar_objects PRIVATE -fno-sized-deallocation)
set(xgrammar_joined ${PROJECT_BINARY_DIR}/xgrammar.o)
add_custom_command(OUTPUT ${xgrammar_joined}
  COMMAND ${CMAKE_LINKER} -r --force-group-allocation -o ${xgrammar_joined}
          $<TARGET_OBJECTS:xgrammar_objects>
  COMMAND ${CMAKE_OBJCOPY} ${xgrammar_renames} --wildcard --keep-global-symbol=_ZN8xgrammar*
          --keep-global-symbol=_ZNK8xgrammar* --keep-global-symbol=_ZN8plimsoll* ${xgrammar_joined}
  DEPENDS xgrammar_objects $<TARGET_OBJECTS:xgrammar_objects>
  COMMAND_EXPAND_LISTS VERBATIM)

# It calls the hooks in plimsoll_grammar, so it lies in the same archive.
target_sources(plimsoll_grammar PRIVATE ${xgrammar_joined})
target_include_directories(plimsoll_grammar SYSTEM PRIVATE ${xgrammar_includes})
