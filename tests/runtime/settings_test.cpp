#include "runtime/settings.h"

#include <cstdlib>

#include "fixture.h"

namespace softnpu {
namespace {

class Setting {
 public:
  Setting(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  ~Setting() { unsetenv(name_); }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;

 private:
  const char* name_;
};

TEST(Settings, MemoryTakesTheUnitsThatPeopleType) {
  for (const char* text : {"1536M", "1.5G", " 1.5 GiB\r", "1536mb", "1610612736"}) {
    const Setting memory("SOFTNPU_MEMORY", text);
    EXPECT_EQ(read_settings().device_memory, 1610612736) << text;
  }
  for (const char* text : {"G", "-1G", "1X", "nan", "1K", "1e30"}) {
    const Setting memory("SOFTNPU_MEMORY", text);
    EXPECT_TRUE(throws(read_settings, "SOFTNPU_MEMORY")) << text;
  }
}

TEST(Settings, VisibleDevicesAreReadAsUpstreamDoes) {
  const Setting devices("SOFTNPU_DEVICES", "4");
  const std::pair<const char*, int> cases[] = {{"0,2,3", 3}, {"", 0},    {"2,1", 0},
                                               {"1,1", 0},   {"1,9", 1}, {"0,1;2", 2}};
  for (const auto& [text, count] : cases) {
    const Setting visible("ASCEND_RT_VISIBLE_DEVICES", text);
    EXPECT_EQ(read_device_count(), count) << text;
  }
}

}  // namespace
}  // namespace softnpu
