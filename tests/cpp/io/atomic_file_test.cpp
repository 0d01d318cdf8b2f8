#include "difftree/atomic_file.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <iterator>

#include "difftree/errors.hpp"
#include "io/files.hpp"
#include "support/temporary_directory.hpp"

namespace difftree::testing {
namespace {

namespace fs = std::filesystem;

class AtomicFileTest : public ::testing::Test {
 protected:
  fs::path get_path(const char* name) const { return directory_.path() / name; }
  std::string read_content(const char* name) const {
    return detail::read_file(get_path(name), 100);
  }
  std::ptrdiff_t count_entries() const {
    return std::distance(fs::directory_iterator(directory_.path()), {});
  }

 private:
  TemporaryDirectory directory_;
};

TEST_F(AtomicFileTest, ChangesNoDirectoryEntryBeforeCommit) {
  write_file_atomically(get_path("file"), "old");
  AtomicFile file(get_path("file"));
  file.write("new");
  EXPECT_EQ(read_content("file"), "old");
  EXPECT_EQ(count_entries(), 1);
  file.commit();
  EXPECT_EQ(read_content("file"), "new");
  EXPECT_EQ(count_entries(), 1);
}

TEST_F(AtomicFileTest, PreservesOwnerAndPermissions) {
  write_file_atomically(get_path("file"), "old");
  // Only root can assign another owner.
  const uid_t owner = geteuid() == 0 ? 1234 : geteuid();
  const gid_t group = geteuid() == 0 ? 5678 : getegid();
  ASSERT_EQ(chown(get_path("file").c_str(), owner, group), 0);
  ASSERT_EQ(chmod(get_path("file").c_str(), 0640), 0);
  write_file_atomically(get_path("file"), "new");
  struct stat status{};
  ASSERT_EQ(stat(get_path("file").c_str(), &status), 0);
  EXPECT_EQ(status.st_uid, owner);
  EXPECT_EQ(status.st_gid, group);
  EXPECT_EQ(status.st_mode & 0777, 0640U);
}

TEST_F(AtomicFileTest, FollowsDanglingAndChainedLinks) {
  fs::create_symlink("file", get_path("inner"));
  fs::create_symlink(get_path("inner"), get_path("outer"));
  for (const char* content : {"created", "replaced"}) {
    write_file_atomically(get_path("outer"), content);
    EXPECT_EQ(read_content("file"), content);
    EXPECT_TRUE(fs::is_symlink(get_path("outer")) && fs::is_symlink(get_path("inner")));
  }
}

TEST_F(AtomicFileTest, RejectsLinkCycle) {
  fs::create_symlink("link", get_path("link"));
  EXPECT_THROW(write_file_atomically(get_path("link"), "text"), FileError);
}

TEST_F(AtomicFileTest, AppendsThroughOpenDescriptor) {
  write_file_atomically(get_path("log"), "first ");
  const int descriptor = open(get_path("log").c_str(), O_WRONLY | O_APPEND);
  write_file_atomically("/dev/fd/" + std::to_string(descriptor), "second");
  close(descriptor);
  EXPECT_EQ(read_content("log"), "first second");
}

}  // namespace
}  // namespace difftree::testing
