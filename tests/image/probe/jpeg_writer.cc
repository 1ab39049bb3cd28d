#include "image/probe/jpeg_writer.h"

#include <cstdio>
#include <cstdlib>
#include <vector>

// It needs <cstdio> first.
#include <jpeglib.h>

#include "base/json.h"

namespace plimsoll {

std::string write_jpeg(std::string pixels, const Json& options) {
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* file = nullptr;
  unsigned long file_bytes = 0;
  jpeg_mem_dest(&info, &file, &file_bytes);

  info.image_width = options.at("size")[0];
  info.image_height = options.at("size")[1];
  const size_t row_bytes = pixels.size() / info.image_height;
  info.input_components = static_cast<int>(row_bytes / info.image_width);
  info.in_color_space = info.input_components == 4 ? JCS_CMYK : JCS_RGB;
  jpeg_set_defaults(&info);
  if (options.value("ycck", false)) jpeg_set_colorspace(&info, JCS_YCCK);
  info.arith_code = options.value("arithmetic", false) ? TRUE : FALSE;
  jpeg_component_info* part = info.comp_info;
  for (const Json& factors : options.value("sampling", Json::array())) {
    part->h_samp_factor = factors[0];
    part++->v_samp_factor = factors[1];
  }
  if (options.value("progressive", false)) jpeg_simple_progression(&info);
  std::vector<jpeg_scan_info> scans;  // a channel, then its first and last coefficient
  for (const Json& scan : options.value("scans", Json::array())) {
    scans.push_back({1, {scan[0].get<int>()}, scan[1], scan[2], 0, 0});
    info.scan_info = scans.data();
    info.num_scans = static_cast<int>(scans.size());
  }

  jpeg_start_compress(&info, TRUE);
  while (info.next_scanline < info.image_height) {
    auto* row = reinterpret_cast<unsigned char*>(&pixels[info.next_scanline * row_bytes]);
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string written(file, file + file_bytes);
  std::free(file);
  return written;
}

}  // namespace plimsoll
