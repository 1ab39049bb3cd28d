# Finds the system's libraries, and lists the Debian or Ubuntu packages of the others in
# missing_packages.

set(missing_packages)

macro(plimsoll_find apt_package name)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND missing_packages ${apt_package})
  endif()
endmacro()

macro(plimsoll_find_with_pkg_config apt_package name module)
  if(PkgConfig_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  endif()
  if(NOT PkgConfig_FOUND OR NOT ${name}_FOUND)
    list(APPEND missing_packages ${apt_package})
  endif()
endmacro()

# Debian 12's default Boost is too old.
cmake_host_system_information(RESULT release QUERY DISTRIB_VERSION_CODENAME)
if(release STREQUAL "bookworm")
  plimsoll_find(libboost1.81-dev Boost 1.81 CONFIG)
else()
  plimsoll_find(libboost-dev Boost 1.81 CONFIG)
endif()
plimsoll_find(libcurl4-openssl-dev CURL)
plimsoll_find(libfmt-dev fmt)
plimsoll_find(nlohmann-json3-dev nlohmann_json)
plimsoll_find(libssl-dev OpenSSL)
plimsoll_find(pkg-config PkgConfig)
plimsoll_find(libc6-dev Threads)
plimsoll_find_with_pkg_config(libpcre2-dev PCRE2 libpcre2-8)
plimsoll_find_with_pkg_config(libutf8proc-dev UTF8PROC libutf8proc)
plimsoll_find_with_pkg_config(libyaml-dev YAML yaml-0.1)
plimsoll_find_with_pkg_config(libjpeg-dev JPEG libjpeg)
plimsoll_find_with_pkg_config(libpng-dev PNG libpng)
plimsoll_find_with_pkg_config(libwebp-dev WEBP libwebp)
plimsoll_find(zlib1g-dev ZLIB)
# Protobuf's soname differs between releases, so it is linked in.
set(Protobuf_USE_STATIC_LIBS ON)
plimsoll_find(libprotobuf-dev Protobuf)
if(NOT Protobuf_PROTOC_EXECUTABLE)
  list(APPEND missing_packages protobuf-compiler)
endif()
plimsoll_find_with_pkg_config(libnghttp2-dev NGHTTP2 libnghttp2)
if(SKBUILD)
  plimsoll_find(python3-dev Python COMPONENTS Interpreter Development.Module)
endif()
if(missing_packages)
  return()
endif()

# The sonames of fmt and utf8proc differ between releases of Debian and Ubuntu, so both are linked
# in, and a binary that was built on one release runs on later ones.

# Debian has no libfmt.a. Compiling fmt's headers once makes one, which spares every other file the
# header-only mode. The shared library is linked only if that should lack a function.
file(CONFIGURE OUTPUT fmt.cc CONTENT "#include <fmt/format.h>\n")
add_library(plimsoll_fmt STATIC ${PROJECT_BINARY_DIR}/fmt.cc)
target_link_libraries(plimsoll_fmt PRIVATE fmt::fmt-header-only INTERFACE fmt::fmt)
target_compile_options(plimsoll_fmt PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fkeep-inline-functions>)
# Clang 22 rejects fmt 10's checks of its own format strings. Ours are still checked.
target_compile_definitions(plimsoll_fmt PRIVATE $<$<CXX_COMPILER_ID:Clang>:FMT_CONSTEVAL=>)
target_link_options(plimsoll_fmt INTERFACE LINKER:--as-needed)

# Only the program reads YAML. Linking it in spares a wheel's users one more package.
find_library(YAML_ARCHIVE libyaml.a HINTS ${YAML_LIBDIR})
if(YAML_ARCHIVE)
  set_target_properties(PkgConfig::YAML PROPERTIES INTERFACE_LINK_LIBRARIES ${YAML_ARCHIVE})
endif()

# Links in the archive, if there is one and the parts with the given functions can go into a shared
# object: not every system's is position-independent.
function(plimsoll_link_in name archive)
  find_library(${name}_ARCHIVE ${archive} HINTS ${${name}_LIBDIR})
  if(NOT ${name}_ARCHIVE)
    return()
  endif()
  list(TRANSFORM ARGN PREPEND -Wl,-u, OUTPUT_VARIABLE wanted)
  execute_process(
    COMMAND ${CMAKE_CXX_COMPILER} -shared -o ${PROJECT_BINARY_DIR}/CMakeFiles/${archive}.so
            -Wl,-z,text,-z,defs,--exclude-libs,${archive} ${wanted} ${${name}_ARCHIVE}
    RESULT_VARIABLE link_status OUTPUT_QUIET ERROR_QUIET)
  if(link_status EQUAL 0)
    set_target_properties(PkgConfig::${name} PROPERTIES
      INTERFACE_LINK_LIBRARIES ${${name}_ARCHIVE}
      INTERFACE_LINK_OPTIONS LINKER:--exclude-libs,${archive})
  endif()
endfunction()

plimsoll_link_in(UTF8PROC libutf8proc.a utf8proc_map)
# libjpeg's soname differs between Debian and Ubuntu, and libwebp's between releases. libpng's is
# the same everywhere.
plimsoll_link_in(JPEG libjpeg.a jpeg_CreateDecompress jpeg_mem_src jpeg_read_scanlines)
plimsoll_link_in(WEBP libwebp.a WebPDecode)
