#pragma once

#include <csetjmp>
#include <cstdio>
#include <optional>
#include <string_view>

// It needs <cstdio> first.
#include <jpeglib.h>

namespace plimsoll::image {

// Each scan of a progressive file passes over the whole picture, however few its bytes. Encoders
// write about ten.
inline constexpr int kMostJpegScans = 64;

// libjpeg's decompressor, made to throw, and to take lost pixels for an error.
class JpegReader {
 public:
  explicit JpegReader(std::string_view file) : file_(file) {}
  ~JpegReader() { jpeg_destroy_decompress(&info_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  void read_header();

  // These three describe the file once its header is read.
  jpeg_decompress_struct& info() { return info_; }
  std::string_view exif() const { return exif_.value_or(""); }
  bool has_many_scans() const { return has_many_scans_; }

  bool has_passed_end() const { return passed_end_; }

  // Every call into libjpeg goes through here. An error jumps out of `calls`, so it must hold
  // nothing that has a destructor.
  template <typename Calls>
  void run(const Calls& calls) {
    if (setjmp(on_failure_) != 0) throw_failure();
    calls();
  }

 private:
  enum class Failure { kReported, kTooManyScans };

  static JpegReader& of(void* client_data) { return *static_cast<JpegReader*>(client_data); }
  static void on_error(j_common_ptr info);
  static void on_message(j_common_ptr info, int level);
  static void on_progress(j_common_ptr info);
  static boolean on_app1(j_decompress_ptr info);

  bool warning_means_lost_pixels();
  bool skipped_only_padding(int skipped_bytes) const;
  [[noreturn]] void throw_failure() const;

  std::string_view file_;
  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf on_failure_{};
  Failure failure_ = Failure::kReported;
  std::optional<std::string_view> exif_;
  bool has_header_ = false;
  bool has_many_scans_ = false;
  bool passed_end_ = false;
};

}  // namespace plimsoll::image
