-- Nexmark's events, for DuckDB. The variables are `event_count` and `events_per_second`.
-- Of each 50 events, one is a person, three are auctions and the rest are bids.

CREATE MACRO uniform(n, seed, bound) AS (hash(n * 64 + seed) % bound::UBIGINT)::BIGINT;
CREATE MACRO choose(n, seed, choices) AS choices[1 + uniform(n, seed, len(choices))];
CREATE MACRO draw_text(n, seed, size) AS left(repeat(lower(to_base(uniform(n, seed, 1e18), 36)), 20), size);
CREATE MACRO draw_price(n, seed) AS round(100 * 10 ** (uniform(n, seed, 6e6) / 1e6))::BIGINT;
-- A hot id is the last multiple of 100. Any other is one of the `distance` latest.
CREATE MACRO draw_id(n, seed, latest, hot_percent, distance) AS 1000 + CASE
    WHEN uniform(n, seed, 100) < hot_percent THEN latest // 100 * 100
    ELSE greatest(0, latest - uniform(n, seed + 1, distance)) END;
CREATE MACRO to_millis(event_count) AS event_count * 1000 // getvariable('events_per_second');

CREATE VIEW events AS
SELECT n, n % 50 AS position, n // 50 AS last_person, n // 50 * 3 + least(n % 50 - 1, 2) AS last_auction,
    1499990400000 + 8 * 3600000 - 20000 + to_millis(n) AS dateTime
FROM range(getvariable('event_count')) AS numbers(n);

CREATE VIEW persons AS
SELECT n // 50 AS row_index, 1000 + last_person AS id, draw_text(n, 0, 12) AS name,
    draw_text(n, 1, 7) || '@example.com' AS emailAddress, uniform(n, 2, 1e16)::VARCHAR AS creditCard,
    choose(n, 3, ['Bend', 'Boise', 'Kent', 'Phoenix', 'Portland', 'Seattle']) AS city,
    choose(n, 4, ['AZ', 'CA', 'ID', 'OR', 'WA', 'WY']) AS state, dateTime, draw_text(n, 5, 130) AS extra
FROM events WHERE position = 0;

CREATE VIEW auctions AS
SELECT n AS row_index, 1000 + last_auction AS id, draw_text(n, 0, 12) AS itemName,
    draw_text(n, 1, 20 + uniform(n, 2, 80)) AS description, draw_price(n, 3) AS initialBid,
    draw_price(n, 3) + draw_price(n, 4) AS reserve, dateTime,
    dateTime + 1 + to_millis(uniform(n, 5, 3333)) AS expires, draw_id(n, 6, last_person, 75, 1000) AS seller,
    10 + uniform(n, 8, 5) AS category, draw_text(n, 9, 200) AS extra
FROM events WHERE position BETWEEN 1 AND 3;

-- An auction's bids lie within 2,048 events, so they have different prices and rankings have no ties.
CREATE VIEW bids AS
SELECT n AS row_index, draw_id(n, 0, last_auction, 50, 100) AS auction,
    draw_id(n, 2, last_person, 75, 1000) AS bidder, draw_price(n, 4) // 2048 * 2048 + 1 + n % 2048 AS price,
    coalesce(['Apple', 'Baidu', 'Facebook', 'Google'][channel_index + 1], 'channel-' || channel_index) AS channel,
    format('https://www.example.com/{}/{}/{}/item.htm?query=1{}', draw_text(channel_index, 0, 5),
        draw_text(channel_index, 1, 4), draw_text(channel_index, 2, 5),
        if(channel_index > 3 AND channel_index % 10 > 0, '&channel_id=' || uniform(channel_index, 3, 1e9), '')) AS url,
    dateTime, draw_text(n, 5, 55 + uniform(n, 6, 27)) AS extra
FROM (SELECT *, uniform(n, 7, if(uniform(n, 8, 2) = 0, 4, 10000)) AS channel_index FROM events WHERE position > 3);

CREATE VIEW labels AS
SELECT n AS row_index, n AS id, 'label-' || n AS label, 0 AS dateTime FROM range(10000) AS numbers(n);
