/* Comparing two stretches of timed launches. */
#include "policy/timings.h"
#include "unit.h"

static void the_drift_of_many_short_launches_hides_no_cost(void **state)
{
    (void)state;
    static struct tv_timings before, after;
    for (uint64_t i = 0; i < 4000; i++) {
        tv_timings_add(&before, 2 + i % 20, 30000, 0);
        tv_timings_add(&after, 2 + i % 20, i % 2 ? 26000 : 31000, 0);
    }
    for (int i = 0; i < 4; i++) {
        tv_timings_add(&before, 1, 4e5, 10);
        tv_timings_add(&after, 1, 16e5, 10);
    }
    struct tv_comparison found = tv_timings_compare(&before, &after);
    assert_true(found.excess == 48e5 && found.noise < 1e4 && found.elsewhere == 0);
}

static void timings_compare_like_with_like_and_pass_over_one_stall(void **state)
{
    (void)state;
    static struct tv_timings before, after;
    for (int i = 0; i < 4; i++) {
        tv_timings_add(&before, 1, i ? 1000 : 90000, 10);
        tv_timings_add(&before, 1 + TV_TIMING_SLOTS, 50, 10);
        tv_timings_add(&after, 1, i == 2 ? 70000 : 1500, 10);
        tv_timings_add(&after, 2, 1e9, 10);
    }
    struct tv_comparison found = tv_timings_compare(&before, &after);
    assert_true(found.usual == 4000 && found.excess == 2000 && found.exposure == 40);
    assert_true(found.noise > 0 && found.noise < 40);
    for (uint64_t key = 3; key < 3 * (uint64_t)TV_TIMING_SLOTS; key++)
        tv_timings_add(&after, key, 1, 0);
    tv_timings_extend(&before, &after);
    assert_true(before.keys < TV_TIMING_SLOTS && tv_timings_compare(&before, &after).usual > 4e9);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_drift_of_many_short_launches_hides_no_cost),
        cmocka_unit_test(timings_compare_like_with_like_and_pass_over_one_stall),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
