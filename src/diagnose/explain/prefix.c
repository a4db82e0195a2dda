/*
 * This runs on every line, where one pattern for it all took a third of the time. Each reader
 * returns the end of what it read, or NULL if the text is not that, and passes a NULL on.
 */
#include "diagnose/explain/prefix.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

#include "base/size.h"

enum {
    DIGITS = 1 << 0,
    CLOCK = 1 << 1,
    NAME = 1 << 2,
    PATH = 1 << 3,
    SPACES = 1 << 4,
    QUOTING = 1 << 5,
    COLOUR = 1 << 6,
    HASHES = 1 << 7
};

/* clang-format off */
__extension__ static const uint8_t classes[256] = {
    ['0' ... '9'] = DIGITS | CLOCK | NAME | PATH | COLOUR,
    ['A' ... 'Z'] = NAME | PATH, ['a' ... 'z'] = NAME | PATH,
    ['_'] = NAME | PATH, ['-'] = NAME | PATH, ['.'] = CLOCK | NAME | PATH, ['/'] = PATH,
    [':'] = CLOCK, [','] = CLOCK, [';'] = COLOUR, ['#'] = HASHES,
    [' '] = SPACES | QUOTING, ['>'] = QUOTING, ['"'] = QUOTING};
/* clang-format on */

#define READER static inline __attribute__((always_inline)) const char *

READER any(const char *at, unsigned class)
{
    while (at && classes[(unsigned char)*at] & class)
        at++;
    return at;
}

READER some(const char *at, unsigned class)
{
    const char *end = any(at, class);
    return end == at ? NULL : end;
}

/* In the shape, 0 stands for any digit and ? for any character. */
READER like(const char *at, const char *shape)
{
    if (!at)
        return NULL;
#pragma GCC unroll 16
    for (; *shape; shape++, at++) {
        if (*shape == '0'   ? !(classes[(unsigned char)*at] & DIGITS)
            : *shape == '?' ? !*at
                            : *at != *shape)
            return NULL;
    }
    return at;
}

READER either(const char *first, const char *second)
{
    return first ? first : second;
}

READER maybe(const char *at, const char *shape)
{
    return either(like(at, shape), at);
}

READER within(const char *at, const char *end, size_t most)
{
    return end && (size_t)(end - at) <= most ? end : NULL;
}

/* These are part of the message, and may be all that names its program. */
static bool is_programs_tag(const char *at)
{
    static const char *const tags[] = {"TRT",     "TensorRT",          "Fooocus",
                                       "ComfyUI", "Memory Management", "Low "};
    for (size_t i = 0; i < TV_COUNT(tags); i++) {
        if ((*at | ' ') == (*tags[i] | ' ') && strncasecmp(at, tags[i], strlen(tags[i])) == 0)
            return true;
    }
    return like(at, "?:onnx");
}

/* A rank, dmesg's clock, or a colour code that has lost its ESC. */
READER bracketed(const char *at)
{
    const char *colour = like(some(at + 1, COLOUR), "m");
    if (colour)
        return colour;
    size_t length = strcspn(at + 1, "[]");
    if (is_programs_tag(at + 1) ||
        !strncasecmp(at + 1 + length, "](http", 6)) /* Colab links each frame's path */
        return NULL;
    return length > 0 && length <= 80 ? maybe(like(at + 1 + length, "]"), ":") : NULL;
}

/* vLLM's and Ray's "(Worker pid=1)". */
READER process(const char *at)
{
    const char *name = some(at + 1, NAME);
    const char *pid = like(name, " pid=");
    pid = pid ? pid : like(some(like(name, " "), NAME), " pid=");
    return pid ? within(pid, like(strchr(pid, ')'), ")"), 60) : NULL;
}

/* As Docker and Kubernetes write it, or Slurm's and MPI's task number. */
READER date(const char *at)
{
    const char *day = either(like(at, "0000-00-00"), like(at, "0000/00/00"));
    if (!day) {
        const char *task = within(at, like(some(at, DIGITS), ": "), 6);
        return like(task, "?") && !like(task, "0") ? task : NULL;
    }
    at = some(either(like(day, "T"), like(day, " ")), CLOCK);
    const char *offset = either(like(at, "+00"), like(at, "-00"));
    at = maybe(either(like(maybe(offset, ":"), "00"), maybe(at, "Z")), ":");
    const char *stream = either(like(at, " stdout "), like(at, " stderr "));
    return either(either(like(stream, "F"), like(stream, "P")), at);
}

/* vLLM's level and time, glog's and syslog's, after their first word. */
READER logger(const char *word, const char *at)
{
    size_t length = (size_t)(at - word);
    if (length == 3)
        return some(
            like(either(like(some(at, SPACES), "00 "), like(some(at, SPACES), "0 ")), "00:"),
            CLOCK);
    if (like(word, "INFO ") || like(word, "ERROR ") || like(word, "WARNING ") ||
        like(word, "DEBUG ") || like(word, "CRITICAL "))
        return some(like(some(at, SPACES), "00-00 "), CLOCK);
    if (*word != 'I' && *word != 'W' && *word != 'E' && *word != 'F')
        return NULL;
    const char *thread = some(some(some(like(word, "?0000 "), CLOCK), SPACES), DIGITS);
    const char *file = some(like(either(thread, word + 1), " "), PATH);
    return either(like(some(like(file, ":"), DIGITS), "]"), like(word, "E  ")); /* pytest's */
}

/* Those, Compose's service, and journald's host and unit. */
READER named(const char *word)
{
    const char *at = some(word, NAME);
    if (!at || (*at != ' ' && *at != '['))
        return NULL;
    const char *end = *word >= 'A' && *word <= 'Z' ? logger(word, at) : NULL;
    if (end)
        return end;
    const char *bar = *word >= 'a' ? like(some(at, SPACES), "|") : NULL;
    if (bar && (*bar == ' ' || !*bar))
        return bar;
    const char *unit = either(some(like(at, " "), NAME), at);
    return either(like(at, " kernel:"), like(some(like(unit, "["), DIGITS), "]:"));
}

/* Comments, lists, Docker's JSON, and what ESC is pasted as. */
READER marked(const char *at)
{
    const char *escape =
        either(like(at, "^["), either(like(at, "\xef\xbf\xbd"), like(at, "\xe2\x90\x9b")));
    if (escape)
        return *escape == '[' ? escape : NULL;
    const char *time = like(some(like(at, ",\"stream\":\""), NAME), "\",\"time\":\"");
    if (time)
        return like(strchr(time, '"'), "\"}");
    const char *comment = either(some(at, HASHES), either(like(at, "//"), like(at, "-")));
    return either(like(comment, " "), like(at, "{\"log\":"));
}

READER prefix(const char *at)
{
    if (*at == '[')
        return bracketed(at);
    if (*at == '(')
        return process(at);
    if (*at == '-' || !(classes[(unsigned char)*at] & NAME))
        return marked(at);
    const char *end = like(at, "0") ? date(at) : NULL;
    return end ? end : named(at);
}

size_t tv_prefix_length(const char *line)
{
    const char *at = any(line, QUOTING);
    for (const char *end; (end = prefix(at));)
        at = any(end, QUOTING);
    return (size_t)(at - line);
}
