# Turns .proto files into libraries. They are for programs only: Debian's libprotobuf.a is not
# position-independent, and a Python process has copies of its own.

# plimsoll_proto(NAME FILE [PROTOC_OPTIONS ...] [LIBRARIES ...]) builds src/FILE as plimsoll_NAME.
# Its header is <STEM.pb.h>, and it may import the files of earlier calls by their bare names. In
# PROTOC_OPTIONS, "@OUT@" stands for the folder that a plug-in writes to.
#
# The code is generated while configuring, so that clang-tidy finds it before anything is built.
function(plimsoll_proto name file)
  cmake_parse_arguments(PARSE_ARGV 2 ARG "" "" "PROTOC_OPTIONS;LIBRARIES")
  set(proto ${PROJECT_SOURCE_DIR}/src/${file})
  set(folder ${PROJECT_BINARY_DIR}/proto/${name})
  set(OUT ${folder}.new)
  cmake_path(GET proto PARENT_PATH proto_folder)
  set_property(GLOBAL APPEND PROPERTY plimsoll_proto_imports -I${proto_folder})
  get_property(imports GLOBAL PROPERTY plimsoll_proto_imports)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${proto})

  file(REMOVE_RECURSE ${OUT})
  file(MAKE_DIRECTORY ${OUT} ${folder})
  string(CONFIGURE "${ARG_PROTOC_OPTIONS}" options @ONLY)
  execute_process(COMMAND ${Protobuf_PROTOC_EXECUTABLE} ${imports} --cpp_out=${OUT} ${options} ${proto}
                  COMMAND_ERROR_IS_FATAL ANY)
  # A file that is unchanged keeps its time, so that configuring again compiles nothing.
  file(GLOB generated RELATIVE ${OUT} ${OUT}/*)
  foreach(each ${generated})
    file(COPY_FILE ${OUT}/${each} ${folder}/${each} ONLY_IF_DIFFERENT)
  endforeach()
  list(TRANSFORM generated PREPEND ${folder}/)

  add_library(plimsoll_${name} STATIC ${generated})
  target_include_directories(plimsoll_${name} SYSTEM PUBLIC ${folder})
  target_link_libraries(plimsoll_${name} PUBLIC ${ARG_LIBRARIES} protobuf::libprotobuf)
  target_compile_options(plimsoll_${name} PRIVATE -O1)
endfunction()
