#include "image/sniff.h"

#include <algorithm>
#include <string>

#include "base/ascii.h"
#include "base/error.h"

namespace plimsoll::image {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view name;
};

// The first match counts.
constexpr Signature kOtherFormats[] = {
    {4, "ftypavi", "an AVIF image"},
    {4, "ftyphei", "a HEIC image"},
    {4, "ftyphev", "a HEIC image"},
    {4, "ftypmif1", "a HEIF image (HEIC or AVIF)"},
    {4, "ftypmsf1", "a HEIF image (HEIC or AVIF)"},
    {4, "ftypcrx", "a camera's raw image"},
    {4, "ftypM4A", "M4A audio"},
    {4, "ftyp", "an MP4 or QuickTime video"},
    {0, "II*\0"sv, "a TIFF image"},
    {0, "MM\0*"sv, "a TIFF image"},
    {0, "II+\0"sv, "a TIFF image"},
    {0, "MM\0+"sv, "a TIFF image"},
    {0, "\xff\x0a", "a JPEG XL image"},
    {4, "JXL ", "a JPEG XL image"},
    {4, "jP  ", "a JPEG 2000 image"},
    {0, "\xff\x4f\xff\x51", "a JPEG 2000 image"},
    {0, "\0\0\1\0"sv, "an ICO icon"},
    {0, "8BPS", "a Photoshop document"},
    {128, "DICM", "a DICOM image"},
    {0, "%PDF", "a PDF document"},
    {0, "\x1a\x45\xdf\xa3", "a WebM or Matroska video"},
    {8, "AVI ", "an AVI video"},
    {8, "WAVE", "WAV audio"},
    {0, "ID3", "MP3 audio"},
    {0, "\xff\xfb", "MP3 audio"},
    {0, "fLaC", "FLAC audio"},
    {0, "OggS", "Ogg audio or video"},
    {0, "PK\3\4", "a ZIP archive"},
    {0, "\x1f\x8b", "gzip data"},
    {0, "/9j/", "a JPEG image that is still in base64"},
    {0, "iVBORw0KGgo", "a PNG image that is still in base64"},
    {0, "data:", "the text of a data: URL"},
};

bool has_at(std::string_view file, size_t offset, std::string_view bytes) {
  return offset <= file.size() && file.substr(offset).starts_with(bytes);
}

// Empty if unknown.
std::string_view other_format_name(std::string_view file) {
  for (const Signature& signature : kOtherFormats) {
    if (has_at(file, signature.offset, signature.bytes)) return signature.name;
  }
  const std::string start = lower_case(file.substr(0, 1024));
  const auto has = [&](std::string_view text) { return start.find(text) != std::string::npos; };
  if (has("<!doctype html") || has("<html")) return "an HTML page";
  if (has("<svg")) return "an SVG drawing";
  if (has("<?xml")) return "an XML document";
  const bool is_text = std::ranges::all_of(start, [](unsigned char letter) {
    return (letter >= ' ' && letter <= '~') || (letter >= '\t' && letter <= '\r');
  });
  return is_text ? "text" : "";
}

}  // namespace

ImageFormat sniff_format(std::string_view file) {
  if (file.starts_with("\xff\xd8\xff")) return ImageFormat::kJpeg;
  if (file.starts_with("\x89PNG")) return ImageFormat::kPng;
  if (file.starts_with("RIFF") && has_at(file, 8, "WEBP")) return ImageFormat::kWebp;
  if (file.starts_with("GIF87a") || file.starts_with("GIF89a")) return ImageFormat::kGif;
  // Two letters could begin a text, but not the upper bytes of the header's length.
  if (file.starts_with("BM") && has_at(file, 15, "\0\0\0"sv)) return ImageFormat::kBmp;

  if (file.empty()) fail_input("the file is empty");
  constexpr std::string_view kAdvice = "send a JPEG, PNG, WebP, GIF or BMP file";
  if (const std::string_view name = other_format_name(file); !name.empty()) {
    fail_input("the file is {}, which is not supported; {}", name, kAdvice);
  }
  std::string start;
  for (const char byte : file.substr(0, 8)) start += fmt::format(" {:02x}", byte & 0xff);
  fail_input("the file is in no known image format (it begins{}); {}", start, kAdvice);
}

}  // namespace plimsoll::image
