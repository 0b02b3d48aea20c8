#include "formats/npz.h"

#include <libdeflate.h>
#include <miniz.h>

#include "base/text.h"
#include "formats/npy.h"
#include "tensor/elements.h"

namespace twinrun {
namespace {

/// An entry's bytes as they stand in the archive, after its local header.
std::string_view stored_bytes(std::string_view archive, const mz_zip_archive_file_stat& entry) {
  constexpr std::size_t fixed = 30;
  std::string_view rest = archive.substr(std::min<std::uint64_t>(entry.m_local_header_ofs, archive.size()));
  if (rest.size() < fixed || !rest.starts_with("PK\3\4")) throw UsageError("an entry is not where its directory says");
  rest.remove_prefix(std::min(fixed + load<std::uint16_t>(&rest[26]) + load<std::uint16_t>(&rest[28]), rest.size()));
  if (entry.m_comp_size > rest.size()) throw UsageError("an entry runs past its end, so it is truncated");
  return rest.substr(0, entry.m_comp_size);
}

Bytes inflated(std::string_view stored, std::uint64_t size, std::uint32_t checksum) {
  const Tensor content(DType::uint8, {static_cast<std::int64_t>(size)});
  const std::shared_ptr<libdeflate_decompressor> inflater(libdeflate_alloc_decompressor(),
                                                          libdeflate_free_decompressor);
  const auto result =
      libdeflate_deflate_decompress(inflater.get(), stored.data(), stored.size(), content.data(), size, nullptr);
  if (result != LIBDEFLATE_SUCCESS || libdeflate_crc32(0, content.data(), size) != checksum) {
    throw UsageError("an entry does not expand to what its directory says, so it is damaged");
  }
  return {content.bytes(), std::make_shared<Tensor>(content)};
}

}  // namespace

SavedSet read_npz(const Bytes& file) {
  mz_zip_archive zip{};
  const auto fail = [&] {
    return UsageError(text("it is not a whole zip archive ({})", mz_zip_get_error_string(zip.m_last_error)));
  };
  if (mz_zip_reader_init_mem(&zip, file.view.data(), file.view.size(), MZ_ZIP_FLAG_DO_NOT_SORT_CENTRAL_DIRECTORY) == 0)
    throw fail();
  const std::shared_ptr<mz_zip_archive> closer(&zip, mz_zip_reader_end);

  std::uint64_t room = (256 << 20) + (100 * file.view.size());
  SavedSet set;
  for (mz_uint k = 0; k < mz_zip_reader_get_num_files(&zip); ++k) {
    mz_zip_archive_file_stat entry{};
    if (mz_zip_reader_file_stat(&zip, k, &entry) == 0) throw fail();
    if (entry.m_is_directory != 0) continue;
    if (entry.m_is_supported == 0)
      throw UsageError("an entry is encrypted, or compressed in a way that NumPy does not use");
    const Bytes stored{stored_bytes(file.view, entry), file.owner};
    const std::uint64_t size = std::max<std::uint64_t>(entry.m_uncomp_size, stored.view.size());
    if (size > room)
      throw UsageError(
          "it expands to over 256 MiB plus 100 times its size. If that is meant, save it without compression");
    room -= size;
    const auto load = [stored, is_compressed = entry.m_method != 0, size = entry.m_uncomp_size,
                       checksum = entry.m_crc32] {
      return read_npy(is_compressed ? inflated(stored.view, size, checksum) : stored);
    };
    const std::string name = static_cast<const char*>(entry.m_filename);
    set.tensors.push_back({name.ends_with(".npy") ? name.substr(0, name.size() - 4) : name, load});
  }
  return set;
}

}  // namespace twinrun
