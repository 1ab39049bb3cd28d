# Builds the status page's files into the server, as text.

set(page_folder ${PROJECT_SOURCE_DIR}/src/server/status/page)

# read_page_files(VARIABLE FILES...) joins them in order.
function(read_page_files variable)
  set(joined "")
  foreach(name IN LISTS ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_folder}/${name})
    file(READ ${page_folder}/${name} text)
    string(APPEND joined "${text}")
  endforeach()
  set(${variable} "${joined}" PARENT_SCOPE)
endfunction()

read_page_files(page_html page.html)
read_page_files(page_style page.css)
read_page_files(page_script elements.js api.js chart.js pools.js panels.js chat.js main.js)
file(CONFIGURE OUTPUT status_page_files.cc @ONLY CONTENT [[
#include "server/status/page.h"
const char* const plimsoll::status::kPageHtml = R"page(@page_html@)page";
const char* const plimsoll::status::kPageStyle = R"page(@page_style@)page";
const char* const plimsoll::status::kPageScript = R"page(@page_script@)page";
]])

target_sources(plimsoll_status PRIVATE ${PROJECT_BINARY_DIR}/status_page_files.cc)
