# One GoogleTest program a folder of tests/, and the probes that Python tests drive.

find_package(GTest REQUIRED)
enable_testing()

# Test code is mostly macros, which take long to optimise and gain nothing from it.
function(plimsoll_test_program name folder)
  plimsoll_program(${name} tests/${folder} ${ARGN})
  if(TARGET ${name})
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_compile_options(${name} PRIVATE -O0)
  endif()
endfunction()

function(plimsoll_test folder)
  plimsoll_test_program(${folder}_test ${folder} GTest::gmock GTest::gtest_main ${ARGN})
  if(TARGET ${folder}_test)
    add_test(NAME ${folder} COMMAND ${folder}_test)
  endif()
endfunction()

plimsoll_test(base plimsoll_base)
plimsoll_test(memory plimsoll_memory)
plimsoll_test(device plimsoll_cpu plimsoll_dry)
plimsoll_test(checkpoint plimsoll_checkpoint)
plimsoll_test(tokenizer plimsoll_tokenizer)
plimsoll_test(jinja plimsoll_jinja)
plimsoll_test(chat plimsoll_chat)
plimsoll_test(plan plimsoll_plan plimsoll_cpu)
target_compile_definitions(plan_test PRIVATE PLIMSOLL_CONFIGS="${PROJECT_SOURCE_DIR}/tools/configs")
plimsoll_test(neighbours plimsoll_neighbours)
plimsoll_test(engine plimsoll_engine)
plimsoll_test(http plimsoll_http)
plimsoll_test(server plimsoll_server)

plimsoll_test_program(hub_probe checkpoint/probe plimsoll_checkpoint)
plimsoll_test_program(tokenizer_probe tokenizer/probe plimsoll_tokenizer)
plimsoll_test_program(jinja_probe jinja/probe plimsoll_jinja)
plimsoll_test_program(chat_probe chat/probe plimsoll_chat)
