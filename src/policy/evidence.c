#include "policy/evidence.h"

#include <string.h>

/* In seconds of work. */
#define SHORT_MEMORY 4.0
#define LONG_MEMORY 120.0

/* As shares of the usual rate, and for how many seconds. */
#define BECOMES_LEADER 0.6
#define BECOMES_LEADER_AFTER 3.0
#define STAYS_LEADER 0.25
#define STAYS_LEADER_FOR 8.0
/* In samples. A stray address with a fifth of the usual rate gets so far about once an hour. */
#define CLAIM 5

#define MOST_VOTES 16
#define RIVAL_WINS 1.5
#define LOOKS_WRITTEN 3

/* A new address takes the place of the least used. */
static struct tv_spot *spot_at(struct tv_evidence *evidence, uint64_t offset)
{
    struct tv_spot *least = evidence->spots;
    for (struct tv_spot *spot = least; spot < evidence->spots + TV_SPOTS; spot++) {
        if (spot->offset == offset)
            return spot;
        least = spot->references < least->references ? spot : least;
    }
    *least = (struct tv_spot){.offset = offset};
    return least;
}

/* Equals must not take turns, or the chunk's kind and price would change with them. */
static void vote(struct tv_evidence *evidence, uint64_t kernel, double times)
{
    if (kernel == evidence->user.kernel) {
        evidence->user.references += times;
        evidence->votes += evidence->votes < MOST_VOTES;
        return;
    }
    if (kernel != evidence->rival.kernel)
        evidence->rival = (struct tv_user){.kernel = kernel};
    evidence->rival.references += times;
    if (evidence->votes) {
        evidence->votes--;
    } else if (evidence->rival.references > RIVAL_WINS * evidence->user.references) {
        evidence->user = evidence->rival;
        evidence->rival = (struct tv_user){0};
        evidence->votes = 1;
    }
}

void tv_heat_refer(struct tv_heat *chunk, uint64_t address, uint64_t kernel, double times)
{
    struct tv_evidence *evidence = &chunk->evidence;
    struct tv_spot *spot = spot_at(evidence, address - chunk->address);
    spot->references += times;
    evidence->references = tv_larger(evidence->references, spot->references);
    evidence->all_references += times;
    evidence->fresh += times;
    vote(evidence, kernel, times);
}

/* A weight is written once, as it loads. Memory that was blank has merely become new. */
void tv_heat_look(struct tv_heat *chunk, uint64_t digest, bool has_bits)
{
    struct tv_evidence *evidence = &chunk->evidence;
    bool has_changed = evidence->looks++ && digest != evidence->digest;
    if (has_changed && !evidence->written_for)
        evidence->price = (struct tv_price){0};
    if (has_changed && !evidence->has_bits) {
        evidence->looks = 1;
    } else if (has_changed) {
        evidence->writes = tv_smaller(evidence->writes + 1, 4);
        evidence->written_for = evidence->writes > 1 ? LOOKS_WRITTEN : 1;
    } else if (evidence->written_for) {
        evidence->written_for--;
    }
    evidence->digest = digest;
    evidence->has_bits = has_bits;
}

bool tv_heat_is_unsure(const struct tv_heat *chunk)
{
    const struct tv_evidence *evidence = &chunk->evidence;
    return evidence->looks < 2 || (evidence->written_for && evidence->writes <= 1);
}

double tv_own_rate(const struct tv_heat *chunk)
{
    return chunk->evidence.seconds > 0 ? chunk->evidence.references / chunk->evidence.seconds : 0;
}

/* Arguments have padding, in which old addresses linger. Those are rare, or come and go. */
static void review_leader(struct tv_heat *chunk, double usual_rate, double seconds, double one_in)
{
    struct tv_evidence *evidence = &chunk->evidence;
    double share = evidence->leads ? STAYS_LEADER : BECOMES_LEADER;
    bool seems_to_lead = tv_own_rate(chunk) >= share * tv_larger(usual_rate, TV_QUIET_RATE);
    evidence->dissent = seems_to_lead != evidence->leads ? evidence->dissent + seconds : 0;
    /* A chunk without a price has nothing to lose by a mistake. */
    double patience = evidence->leads               ? STAYS_LEADER_FOR
                      : evidence->price.is_measured ? BECOMES_LEADER_AFTER
                                                    : 0;
    /* A few seconds may hold only two samples of a weight, and a moment twenty of a stray. */
    double usual = usual_rate * seconds;
    double claim =
        evidence->claim + tv_smaller(evidence->fresh, tv_larger(usual, one_in)) - usual / 2;
    evidence->fresh = 0;
    evidence->claim = evidence->leads ? 0 : tv_larger(tv_smaller(claim, 2 * CLAIM * one_in), 0);
    bool is_sure = evidence->leads || !evidence->price.is_measured || claim >= CLAIM * one_in;
    if (evidence->dissent > patience && is_sure) {
        evidence->leads = seems_to_lead;
        evidence->dissent = 0;
    }
}

void tv_heat_age(struct tv_heat_map *map, double seconds, double launches, double one_in)
{
    double kept = SHORT_MEMORY / (SHORT_MEMORY + seconds);
    double long_kept = LONG_MEMORY / (LONG_MEMORY + seconds);
    map->launches = (map->launches + launches) * kept;
    map->seconds = (map->seconds + seconds) * kept;
    for (size_t i = 0; i < map->count; i++) {
        struct tv_evidence *evidence = &map->chunks[i].evidence;
        for (size_t spot = 0; spot < TV_SPOTS; spot++)
            evidence->spots[spot].references *= kept;
        evidence->references *= kept;
        evidence->all_references *= kept;
        evidence->user.references *= kept;
        evidence->rival.references *= kept;
        evidence->seconds = (evidence->seconds + seconds) * kept;
        evidence->peak_rate *= long_kept;
        evidence->writes *= long_kept;
        evidence->departures *= long_kept;
        evidence->departures += map->chunks[i].is_on_host && !evidence->was_on_host;
        evidence->was_on_host = map->chunks[i].is_on_host;
        review_leader(&map->chunks[i], map->usual_rate, seconds, one_in);
    }
}

enum tv_content tv_content_of(const struct tv_evidence *evidence)
{
    if (evidence->written_for)
        return TV_WRITTEN;
    return evidence->looks && !evidence->has_bits ? TV_BLANK : TV_UNCHANGED;
}

bool tv_depose_strays(struct tv_heat_map *map)
{
    bool has_deposed = false;
    for (struct tv_heat *chunk = map->chunks; chunk < map->chunks + map->count; chunk++) {
        struct tv_evidence *led_by = &chunk->leader->evidence;
        if (!chunk->evidence.is_in_trial || !chunk->leader->continues)
            continue;
        memset(led_by->spots, 0, sizeof led_by->spots);
        led_by->references = led_by->all_references = led_by->dissent = 0;
        led_by->leads = chunk->evidence.is_in_trial = chunk->evidence.is_fetched = false;
        has_deposed = true;
    }
    return has_deposed;
}
