#include "framework/hub/checksum.h"

#include <array>

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "framework/io/input_file.h"

namespace trainer::hub {
namespace {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;
constexpr int64_t kBlockBytes = 1 << 20;

void check(bool succeeded) {
  if (!succeeded) throw std::runtime_error("OpenSSL cannot compute a download's checksum");
}

}  // namespace

bool is_hash(std::string_view text) {
  return (text.size() == kSha1Digits || text.size() == kSha256Digits) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool has_hash(const std::filesystem::path& path, const std::string& hash,
              const std::function<void()>& tick) {
  const InputFile file(path);
  const bool is_git = hash.size() == kSha1Digits;
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  check(context && EVP_DigestInit_ex(context.get(), is_git ? EVP_sha1() : EVP_sha256(), nullptr));
  const auto add = [&](const std::string& bytes) {
    check(EVP_DigestUpdate(context.get(), bytes.data(), bytes.size()));
  };
  if (is_git) add(fmt::format("blob {}{}", file.size(), '\0'));
  for (int64_t at = 0; at < file.size(); at += kBlockBytes) {
    add(file.read(at, std::min(kBlockBytes, file.size() - at)));
    tick();
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  check(EVP_DigestFinal_ex(context.get(), digest.data(), &length));
  return fmt::format("{:02x}", fmt::join(digest.data(), digest.data() + length, "")) == hash;
}

}  // namespace trainer::hub
