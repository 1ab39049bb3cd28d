# The Python module, and an importable copy of the package in the build folder's python/.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE status)
if(status)
  message(FATAL_ERROR "nanobind is missing. Run: ${Python_EXECUTABLE} -m pip install nanobind")
endif()
find_package(nanobind CONFIG REQUIRED)

set(package_source ${PROJECT_SOURCE_DIR}/python/plimsoll)
set(package_copy ${PROJECT_BINARY_DIR}/python/plimsoll)

file(GLOB module_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/python/*.cc)
# STABLE_ABI takes effect only when a wheel asks for it.
nanobind_add_module(plimsoll_native STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN plimsoll ${module_sources})
target_link_libraries(plimsoll_native PRIVATE plimsoll_engine)
set_target_properties(plimsoll_native PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package_copy})

file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${package_source}
  ${package_source}/*.py ${package_source}/*.pyi ${package_source}/*.typed)
foreach(file IN LISTS package_files)
  add_custom_command(OUTPUT ${package_copy}/${file} DEPENDS ${package_source}/${file}
    COMMAND ${CMAKE_COMMAND} -E copy ${package_source}/${file} ${package_copy}/${file})
endforeach()
list(TRANSFORM package_files PREPEND ${package_copy}/)
add_custom_target(plimsoll_python ALL DEPENDS ${package_files})
add_dependencies(plimsoll_python plimsoll_native)
