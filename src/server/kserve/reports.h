#pragma once

// The JSON of the routes that describe the server and its models.

#include <span>
#include <string>

#include "server/repository/repository.h"

namespace plimsoll::kserve {

// "name", "datatype" and "shape", without braces.
std::string tensor_fields(std::string_view name, ElementType type, std::span<const int64_t> shape);

std::string server_json();
std::string metadata_json(const ModelMetadata& model);
std::string statistics_json(std::span<const ModelStatistics> models);
std::string index_json(std::span<const IndexEntry> entries);

// As Triton writes it, which protobuf's own printer does not: 64-bit values are numbers.
std::string config_json(const inference::ModelConfig& config);

}  // namespace plimsoll::kserve
