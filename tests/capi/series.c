#include <glob.h>

#include "check.h"

static keg_checkpoints* series_with(const keg_options* options) {
  keg_checkpoints* run;
  OK(keg_checkpoints_new("run", options, &run, &error));
  return keep(run);
}

void test_checkpoints(void) {
  keg_options* options = option("keep_last", "3");
  OK(keg_options_set(options, "best_by", "loss", &error));
  keg_checkpoints* run = series_with(options);
  keg_value *state, *passed_over;
  int64_t step;
  OK(keg_checkpoints_resume(run, NULL, &step, &state, NULL, &error));
  CHECK(step == KEG_NO_STEP && equal(keep(state), new_of(KEG_NULL)));

  float data[] = {0, 0.25F, 0.125F, 7};
  keg_value* live = map_of("w", floats(data, 2, 2, KEG_BORROW_WRITABLE));
  const int64_t losses[] = {9, 5, 3, 4};
  for (int i = 1; i <= 4; ++i) {
    data[0] = (float)i;
    OK(keg_checkpoints_save(run, i, live, map_of("loss", integer(losses[i - 1])), &error));
  }
  OK(keg_checkpoints_wait(run, &error));
  FAILS(KEG_INVALID_ARGUMENT, "loss", keg_checkpoints_save(run, 5, live, NULL, &error));
  OK(keg_checkpoints_best(run, &step, &error));
  OK(keg_checkpoints_steps(run, &state, &error));
  CHECK(step == 3 && count_of(keep(state)) == 3);
  OK(keg_checkpoints_load(run, KEG_NO_STEP, NULL, &state, &error));
  CHECK(equal(keep(state), live));
  FAILS(KEG_NOT_FOUND, "1", keg_checkpoints_load(run, 1, NULL, &state, &error));
  OK(keg_checkpoints_close(run, &error));

  glob_t files;
  CHECK(glob("run/step-*.keg", 0, NULL, &files) == 0);
  damage(files.gl_pathv[files.gl_pathc - 1], data, sizeof data);
  globfree(&files);
  run = series_with(NULL);
  OK(keg_checkpoints_resume_into(run, live, NULL, &step, NULL, &passed_over, &error));
  CHECK(step == 3 && data[0] == 3 && count_of(keep(passed_over)) == 1);
  OK(keg_checkpoints_rewind(run, 2, &error));
  OK(keg_checkpoints_resume(run, NULL, &step, &state, &passed_over, &error));
  data[0] = 2;
  CHECK(step == 2 && equal(keep(state), live) && count_of(keep(passed_over)) == 0);
  OK(keg_checkpoints_close(run, &error));
}

void test_follower(void) {
  static float trained[4096], served[4096];
  keg_checkpoints* run = series_with(option("full_every", "4"));
  const keg_value* state = map_of("model", map_of("w", floats(trained, 64, 64, KEG_BORROW)));
  const keg_value* into = map_of("w", floats(served, 64, 64, KEG_BORROW_WRITABLE));
  keg_follower* follower;
  int64_t step;
  OK(keg_follower_new("run", into, option("branch", "model"), &follower, &error));
  OK(keg_follower_prepare(keep(follower), 1, &step, &error));
  CHECK(step == KEG_NO_STEP);
  for (int64_t i = 0; i < 3; ++i) {
    trained[100 + i] = 1;
    OK(keg_checkpoints_save(run, i, state, NULL, &error));
    OK(keg_checkpoints_wait(run, &error));
    OK(keg_follower_prepare(follower, 60000, &step, &error));
    CHECK(step == i && served[100 + i] == 0);
    if (i > 0) {
      keg_changes* changes;
      keg_value *change, *indices;
      size_t count;
      const int64_t place = 100 + i;
      OK(keg_follower_changes(follower, &changes, &count, &error));
      FAILS(KEG_NOT_FOUND, "no number 1", keg_changes_at(keep(changes), count, &change, &error));
      OK(keg_changes_at(changes, 0, &change, &error));
      OK(keg_child(keep(change), 1, NULL, &indices, &error));
      CHECK(holds(keep(indices), &place, sizeof place));
    }
    OK(keg_follower_commit(follower, &step, &error));
    CHECK(step == i && served[100 + i] == 1);
  }
  OK(keg_checkpoints_close(run, &error));
}
