// Uses the pages in the working directory as a reader does: node reader.js chrome|firefox PROGRAM.
// With WAVETRAP_KEEP_PAGES set, it leaves screenshots in that folder.
'use strict';
const assert = require('node:assert/strict');
const {resolve} = require('node:path');
const axe = require('axe-core');
const puppeteer = require('puppeteer-core');

const [kind, executablePath] = process.argv.slice(2);
const DESKTOP = {width: 1200, height: 900};
const PHONE = {width: 360, height: 740};
let tab;

const open = (name) => tab.goto(`file://${resolve(name)}.html`);
const texts = (selector) => tab.$$eval(selector, (all) => all.filter((it) => it.checkVisibility()).map((it) => it.innerText.trim()));
const text = async (selector) => (await texts(selector)).join('\n');
const branches = () => texts('.branch > summary b');
const typed = () => tab.$eval('#filter', (it) => it.value);

async function point(selector, x, y) {
  const corner = await tab.$eval(selector, (it) => {
    it.scrollIntoView({block: 'center'});
    return it.getBoundingClientRect().toJSON();
  });
  await tab.mouse.move(corner.x + x, corner.y + y);
}

async function click(selector, x, y) {
  await point(selector, x, y);
  await tab.mouse.down();
  await tab.mouse.up();
}

async function filter(words) {
  await tab.$eval('#filter', (it) => it.select());
  await tab.type('#filter', words);
}

const steps = {
  async 'a warp that is clicked stays shown, with its line and lanes'() {
    await open('hung-gpu');
    await click('#device canvas', 12, 27);
    await tab.keyboard.press('End');
    const last = await text('#device .selection');
    await click('#device canvas', 12, 27);
    const shown = await text('#device .selection');
    assert.notEqual(shown, last);
    assert.match(await text('#device .places'), /lanes? [\d,-]+ in \w+ .*\.(cu|cuh|hip):\d+/);
    assert.ok(await text('#device .places code'));
    for (const [x, y] of [[12, 39], [300, 27], [900, 5]]) await point('#device canvas', x, y);
    assert.equal(await text('#device .selection'), shown);
    assert.ok((await texts('#device .lanes span')).length >= 32);
  },

  async 'every cited line is shown or counted'() {
    for (const [name, cited] of [['forty-bugs', 40], ['many-bugs', 320]]) {
      await open(name);
      const rest = Number(/(\d+) more cited lines/.exec(await text('#evidence'))?.[1] ?? 0);
      assert.deepEqual([(await texts('#evidence mark')).length + rest, rest > 0], [cited, cited > 300]);
    }
  },

  async 'a citation leads to its line'() {
    await open('crash');
    const link = await tab.$('#verdict dd a');
    const line = (await link.evaluate((it) => it.textContent)).split(':').at(-1);
    await link.click();
    await tab.waitForSelector('mark:target');
    const target = await tab.$eval('mark:target', (it) => [it.dataset.line, it.getBoundingClientRect().top]);
    assert.ok(target[0] === line && target[1] > 40 && target[1] < DESKTOP.height, String(target));
  },

  async 'classes differ in colour and in letter'() {
    await open('many-classes');
    const keys = await tab.$$eval('#ranks .legend i', (all) => all.map((it) => [it.textContent, it.style.background]));
    assert.ok(keys.length > 16);
    for (const part of [0, 1]) assert.equal(new Set(keys.map((key) => key[part])).size, keys.length);
    const drawn = await tab.evaluate(() => {
      const written = [];
      CanvasRenderingContext2D.prototype.fillText = (words) => written.push(words.split(' ')[0]);
      document.querySelector('#ranks .legend button').click();
      return written;
    });
    for (const [letter] of keys) assert.ok(drawn.includes(letter), letter);
  },

  async 'the filter takes sets of ranks'() {
    await open('hang');
    const all = ['ranks 0-7', 'rank 5', 'ranks 0-4,6-7'];
    for (const [set, kept] of [['1-2', [0, 2]], ['0,2', [0, 2]], ['5,9-12', [0, 1]], ['ranks 4-5', [0, 1, 2]], ['8-9', []]]) {
      await filter(set);
      assert.deepEqual(await branches(), kept.map((at) => all[at]), set);
    }
  },

  async 'the box and the tree agree after Back'() {
    await open('hang');
    await filter('5');
    await open('crash');
    await tab.evaluate(() => void setTimeout(() => history.back(), 100));
    const isBack = () => tab.evaluate(() => document.getElementById('filter')?.value === '5').catch(() => false);
    for (let tries = 0; !await isBack(); tries++) {
      assert.ok(tries < 300, 'the filter was lost');
      await new Promise((done) => setTimeout(done, 100));
    }
    assert.deepEqual(await branches(), ['ranks 0-7', 'rank 5']);
  },

  async 'a click beside the ranks does nothing'() {
    await open('hang');
    const before = await text('#ranks .readout');
    await click('#ranks canvas', 900, 30);
    assert.deepEqual([await typed(), await text('#ranks .readout')], ['', before]);
    await click('#ranks canvas', 60, 30);
    assert.equal(await typed(), '1');
  },

  async 'a phone shows the whole bar'() {
    await tab.setViewport(PHONE);
    for (const name of ['crash', 'hang', 'jobs']) {
      await open(name);
      const right = await tab.evaluate(() => Math.max(
        document.documentElement.scrollWidth, ...[...document.querySelectorAll('nav a')].map((it) => it.getBoundingClientRect().right)));
      assert.ok(right <= PHONE.width, `${name}: ${right}`);
      await keep(`${name}-phone`);
    }
    await tab.setViewport(DESKTOP);
  },

  async 'a collision has a key, and no note on what is not there'() {
    await open('collision');
    assert.match(await text('#verdict'), /\[W\.\.\.R -> \.\.\.\.R\][^]*A route is \[receives from -> sends to\]/);
    const picture = await tab.$eval('#fabric svg', (it) => it.outerHTML);
    assert.equal(picture.includes('dashed'), picture.includes('stroke-dasharray'));
    assert.equal(picture.includes('orange arrow'), picture.includes('darkorange'));
  },

  async 'what is inferred is said in a sentence'() {
    await open('hang');
    assert.match(await text('#verdict .inferred'), /^The evidence does not state .*which rank is at fault.*; we inferred (that|those)\.$/);
  },

  async 'the page of many jobs has each failure over time, and its hosts'() {
    await open('jobs');
    assert.deepEqual(await texts('.recurrence > b'), ['6', '3']);
    assert.equal((await tab.$$('.recurrence rect')).length, 9);
    assert.match(await text('.hosts .suspect'), /^n3\s+3\/3 suspect$/);
    assert.match(await text('#failures'), /<img src=x>/);
    assert.equal(await tab.$('img'), null);
  },

  async 'no page has a fault of accessibility'() {
    for (const name of ['crash', 'hang', 'hung-gpu', 'many-classes', 'collision', 'jobs']) {
      await open(name);
      await tab.evaluate(axe.source);
      const faults = await tab.evaluate(async () => (await window.axe.run()).violations.map((it) => `${it.id}: ${it.nodes[0].html}`));
      assert.deepEqual(faults, [], name);
      await keep(name);
    }
  },
};

async function keep(name) {
  const folder = process.env.WAVETRAP_KEEP_PAGES;
  if (folder) await tab.screenshot({path: `${folder}/${kind}-${name}.png`, fullPage: true});
}

async function main() {
  const quiet = ['--disable-gpu', '--disable-dev-shm-usage', ...(process.getuid() === 0 ? ['--no-sandbox'] : [])];
  const options = kind === 'chrome' ? {headless: 'shell', pipe: true, args: quiet} : {};
  const browser = await puppeteer.launch({browser: kind, executablePath, defaultViewport: DESKTOP, timeout: 120000, ...options});
  try {
    const errors = [];
    for (const [name, step] of Object.entries(steps)) {
      // Each has a tab of its own, since Firefox reports no more loads in one that has gone back.
      tab = await browser.newPage();
      tab.on('pageerror', (error) => errors.push(String(error)));
      await step().catch((error) => errors.push(`${name}: ${error.stack}`));
    }
    assert.deepEqual(errors, []);
  } finally {
    await browser.close();
  }
  console.log(`${Object.keys(steps).length} steps held`);
}

main();
