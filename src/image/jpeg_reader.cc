#include "image/jpeg_reader.h"

#include <jerror.h>

#include <algorithm>
#include <array>
#include <new>
#include <string>

#include "base/error.h"
#include "image/codec.h"
#include "image/exif.h"

namespace plimsoll::image {
namespace {

// jpeg_std_error() would bring this table, but also the one part of Debian's libjpeg.a that cannot
// be linked into a shared object.
#define JCOPYRIGHT_SHORT ""
#define JCOPYRIGHT ""
#define JVERSION ""
#define JMESSAGE(code, text) text,
constexpr const char* kMessages[] = {
#include <jerror.h>
};

std::string message_of(const jpeg_error_mgr& errors) {
  if (errors.msg_code < 0 || errors.msg_code >= std::ssize(kMessages) ||
      std::string_view(kMessages[errors.msg_code]).find("%s") != std::string::npos) {
    return fmt::format("libjpeg's error {}", errors.msg_code);
  }
  const int* const values = errors.msg_parm.i;
  std::array<char, JMSG_LENGTH_MAX> text{};
  std::snprintf(text.data(), text.size(), kMessages[errors.msg_code], values[0], values[1],
                values[2], values[3], values[4], values[5], values[6], values[7]);
  return text.data();
}

}  // namespace

void JpegReader::read_header() {
  errors_.error_exit = on_error;
  errors_.emit_message = on_message;
  errors_.reset_error_mgr = [](j_common_ptr) {};
  progress_.progress_monitor = on_progress;
  info_.err = &errors_;
  info_.client_data = this;
  run([this] {
    jpeg_create_decompress(&info_);
    info_.progress = &progress_;
    info_.mem->max_memory_to_use = 0;  // whatever JPEGMEM says
    jpeg_mem_src(&info_, reinterpret_cast<const uint8_t*>(file_.data()), file_.size());
    jpeg_set_marker_processor(&info_, JPEG_APP0 + 1, on_app1);
    jpeg_read_header(&info_, TRUE);
    has_many_scans_ = jpeg_has_multiple_scans(&info_) != FALSE;
  });
  if (passed_end_) fail_truncated(ImageFormat::kJpeg);
  has_header_ = true;
}

void JpegReader::on_error(j_common_ptr info) {
  std::longjmp(of(info->client_data).on_failure_, 1);
}

void JpegReader::on_message(j_common_ptr info, int level) {
  if (level < 0 && of(info->client_data).warning_means_lost_pixels()) on_error(info);
}

void JpegReader::on_progress(j_common_ptr info) {
  JpegReader& reader = of(info->client_data);
  if (reader.info_.input_scan_number > kMostJpegScans) {
    reader.failure_ = Failure::kTooManyScans;
    on_error(info);
  }
}

// Notes where the segment is, where libjpeg would copy it.
boolean JpegReader::on_app1(j_decompress_ptr info) {
  JpegReader& reader = of(info->client_data);
  jpeg_source_mgr& source = *info->src;
  const uint8_t* const start = source.next_input_byte;
  const size_t bytes = source.bytes_in_buffer < 2 ? 2 : std::max(start[0] << 8 | start[1], 2);
  if (bytes > source.bytes_in_buffer) {
    reader.passed_end_ = true;
    on_error(reinterpret_cast<j_common_ptr>(info));
  }
  const std::string_view segment(reinterpret_cast<const char*>(start) + 2, bytes - 2);
  if (!reader.exif_ && segment.starts_with(kExifPrefix)) reader.exif_ = segment;
  source.next_input_byte += bytes;
  source.bytes_in_buffer -= bytes;
  return TRUE;
}

bool JpegReader::warning_means_lost_pixels() {
  switch (errors_.msg_code) {
    case JWRN_JPEG_EOF:
      // One Huffman scan may lack its end marker: another warning follows if it lacks more.
      passed_end_ = true;
      return !has_header_ || has_many_scans_ || info_.arith_code != FALSE;
    case JWRN_EXTRANEOUS_DATA:
      return has_header_ && !skipped_only_padding(errors_.msg_parm.i[0]);
    case JWRN_ADOBE_XFORM:
    case JWRN_JFIF_MAJOR:
    case JWRN_NOT_SEQUENTIAL:
      return false;
    default:
      return true;
  }
}

// Cameras leave zeros or a few stray bytes after a scan. More than that is a scan that was misread.
bool JpegReader::skipped_only_padding(int skipped_bytes) const {
  constexpr int kMostStrayBytes = 16;
  if (skipped_bytes <= kMostStrayBytes) return true;
  const size_t end = passed_end_ ? file_.size() : file_.size() - info_.src->bytes_in_buffer;
  const size_t bytes = std::min<size_t>(skipped_bytes - kMostStrayBytes, end);
  return file_.substr(end - bytes, bytes).find_first_not_of('\0') == std::string::npos;
}

void JpegReader::throw_failure() const {
  if (failure_ == Failure::kTooManyScans) {
    fail_input("the JPEG file has more than {} scans; save it again as an ordinary JPEG",
               kMostJpegScans);
  }
  if (passed_end_) fail_truncated(ImageFormat::kJpeg);
  switch (errors_.msg_code) {
    case JERR_OUT_OF_MEMORY:
      throw std::bad_alloc();
    case JERR_BAD_PRECISION:
    case JERR_SOF_UNSUPPORTED:
    case JERR_IMAGE_TOO_BIG:
    case JERR_CONVERSION_NOTIMPL:
    case JERR_FRACT_SAMPLE_NOTIMPL:
      fail_input("the JPEG file is of a kind that is not supported: {}", message_of(errors_));
    default:
      fail_damaged(ImageFormat::kJpeg, message_of(errors_));
  }
}

}  // namespace plimsoll::image
