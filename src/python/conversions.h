#pragma once

// Between Python's values and the engine's. All of these need the GIL.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "engine/engine.h"

namespace plimsoll {

namespace nb = nanobind;

// Bytes that are not UTF-8 become U+FFFD.
nb::str text_to_python(std::string_view text);
// Raises UnicodeEncodeError for a lone surrogate. The view lasts as long as the string.
std::string_view text_from_python(nb::handle text);

struct OpenImage {
  Reservation charge;  // until a request takes the file, and is charged for it
  std::shared_ptr<const ImageFile> file;
};

// `request` is a _backend.Request.
Request request_from(nb::handle request);

const char* error_class_name(const Error& error);

// _native.pyi gives its shape.
nb::tuple to_python(int64_t key, const GenerationOutput& output);

}  // namespace plimsoll
