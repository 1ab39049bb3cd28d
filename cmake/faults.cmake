# A copy of the program whose allocations tests can refuse, as faulty/plimsoll.

set(injector tests/faults/injector)
plimsoll_test_program(faulty_plimsoll faults/injector plimsoll_cli)
target_sources(faulty_plimsoll PRIVATE src/cli/main/main.cc)
set_target_properties(faulty_plimsoll PROPERTIES
  OUTPUT_NAME plimsoll RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/faulty ENABLE_EXPORTS ON)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${injector}/ledger_calls.cc)
file(READ ${injector}/ledger_calls.cc wrappers)
string(REGEX MATCHALL "_ZN[A-Za-z0-9_]+" symbols "${wrappers}")
list(TRANSFORM symbols PREPEND LINKER:--wrap=)
target_link_options(faulty_plimsoll PRIVATE ${symbols})
