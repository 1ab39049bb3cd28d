# Builds the Python program that traces a dali.py into the library, as text.

set(tracer_file ${PROJECT_SOURCE_DIR}/src/image/pipeline/tracer.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${tracer_file})
file(READ ${tracer_file} tracer_source)
file(CONFIGURE OUTPUT tracer_source.cc @ONLY CONTENT [[
#include "image/pipeline/trace.h"
const char* const plimsoll::dali::kTracerSource = R"python(@tracer_source@)python";
]])
target_sources(plimsoll_pipeline PRIVATE ${PROJECT_BINARY_DIR}/tracer_source.cc)
