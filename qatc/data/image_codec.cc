#include "qatc/data/image_codec.h"

#include <png.h>
#include <turbojpeg.h>

#include <mutex>

#include "compiler/support/log.h"

namespace qatc::data {
namespace {

constexpr std::string_view kJpegMagic = "\xFF\xD8\xFF";
constexpr std::string_view kPngMagic = "\x89PNG";

Tensor blank_image(int64_t height, int64_t width, int64_t channels) {
  if (height * width > (int64_t{1} << 28))
    fail("it has more than 268 million pixels; scale it down");
  return {DType::U8, {height, width, channels}};
}

/// JPEG stores the four inks inverted.
Tensor cmyk_to_rgb(const Tensor& inks) {
  Tensor rgb = blank_image(inks.shape()[0], inks.shape()[1], 3);
  const auto in = inks.values<uint8_t>();
  for (size_t i = 0; uint8_t& value : rgb.values<uint8_t>()) {
    value = static_cast<uint8_t>((in[i / 3 * 4 + i % 3] * in[i / 3 * 4 + 3] + 127) / 255);
    ++i;
  }
  return rgb;
}

Tensor decode_jpeg(const Tensor& file) {
  const std::unique_ptr<void, void (*)(tjhandle)> decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  tjhandle handle = decoder.get();
  const auto require = [&](int status) {
    if (status == 0) return;
    // Of the warnings, only missing data spoils the picture; stray bytes are common.
    const std::string_view message = tj3GetErrorStr(handle);
    if (tj3GetErrorCode(handle) == TJERR_FATAL ||
        message.find("remature end") != std::string_view::npos) {
      fail("it is a damaged JPEG file ({}); replace or remove it", message);
    }
  };
  const auto* bytes = as<uint8_t>(file.data());
  require(tj3DecompressHeader(handle, bytes, file.size()));
  const int space = tj3Get(handle, TJPARAM_COLORSPACE);
  const int format = space == TJCS_GRAY                         ? TJPF_GRAY
                     : space == TJCS_CMYK || space == TJCS_YCCK ? TJPF_CMYK
                                                                : TJPF_RGB;
  const Tensor pixels = blank_image(tj3Get(handle, TJPARAM_JPEGHEIGHT),
                                    tj3Get(handle, TJPARAM_JPEGWIDTH), tjPixelSize[format]);
  require(tj3Decompress8(handle, bytes, file.size(), as<uint8_t>(pixels.data()), 0, format));
  return format == TJPF_CMYK ? cmyk_to_rgb(pixels) : pixels;
}

void warn_of_16_bits() {
  static std::once_flag once;
  std::call_once(once, log_warning,
                 "16-bit PNG files are scaled to 8 bits; to keep all 16, save the images as floats "
                 "in a .npy file");
}

class PngReader {
 public:
  explicit PngReader(std::string_view bytes)
      : rest_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, on_error,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngReader(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  /// `as_indices` keeps the stored numbers, where they would be turned into colours.
  Tensor read(bool as_indices) {
    png_set_read_fn(png_, &rest_, on_read);
    png_read_info(png_, info_);
    if (as_indices && png_get_bit_depth(png_, info_) == 16)
      fail("it is a 16-bit mask; save it with 8 bits");
    if (png_get_bit_depth(png_, info_) == 16) warn_of_16_bits();
    as_indices ? png_set_packing(png_) : png_set_expand(png_);
    png_set_scale_16(png_);
    png_set_strip_alpha(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    const int64_t height = png_get_image_height(png_, info_);
    Tensor pixels =
        blank_image(height, png_get_image_width(png_, info_), png_get_channels(png_, info_));
    for (int64_t row = 0; row < passes * height; ++row) {
      png_read_row(png_, as<uint8_t>(pixels.data()) + row % height * (pixels.size() / height),
                   nullptr);
    }
    return pixels;
  }

 private:
  [[noreturn]] static void on_error(png_structp /*png*/, png_const_charp message) {
    fail("it is a damaged PNG file ({}); replace or remove it", message);
  }

  static void on_read(png_structp png, png_bytep out, size_t count) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
    if (count > rest.size()) png_error(png, "it ends early");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(out), count));
  }

  std::string_view rest_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

bool is_image_data(std::string_view head) {
  return head.starts_with(kJpegMagic) || head.starts_with(kPngMagic);
}

Tensor channels_first(const Tensor& pixels) {
  const int64_t channels = pixels.shape()[2];
  Tensor planes(DType::U8, {channels, pixels.shape()[0], pixels.shape()[1]});
  const auto in = pixels.values<uint8_t>();
  auto out = planes.values<uint8_t>().begin();
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t i = c; i < pixels.size(); i += channels) *out++ = in[i];
  }
  return planes;
}

Tensor read_image(const Path& path) {
  const Tensor file = read_file(path);
  return at_place(path.string(), [&] {
    // The first bytes decide, because many a ".jpg" is a PNG.
    if (!is_image_data(as_text(file))) fail("it is neither JPEG nor PNG; convert or remove it");
    return channels_first(as_text(file).starts_with(kJpegMagic)
                              ? decode_jpeg(file)
                              : PngReader(as_text(file)).read(false));
  });
}

Tensor read_mask(const Path& path) {
  const Tensor file = read_file(path);
  return at_place(path.string(), [&] {
    const Tensor pixels = PngReader(as_text(file)).read(true);
    if (pixels.shape()[2] != 1)
      fail("it is in colour; save masks as grey or palette PNG files of class numbers");
    return channels_first(pixels);
  });
}

}  // namespace qatc::data
